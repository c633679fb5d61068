// Package dra lets a pod's ResourceClaim for a GPU take part in explaining why the pod gets no node.
package dra

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// gpuDeviceClasses are those that NVIDIA's DRA driver installs.
var gpuDeviceClasses = []string{"gpu.nvidia.com", "mig.nvidia.com"}

// ClaimsGPU reports whether a pod waits for a GPU through a ResourceClaim.
func ClaimsGPU(ctx context.Context, c client.Reader, pod *corev1.Pod) bool {
	names := slices.Concat(
		lo.Map(pod.Spec.ResourceClaims, func(r corev1.PodResourceClaim, _ int) *string { return r.ResourceClaimName }),
		lo.Map(pod.Status.ResourceClaimStatuses, func(r corev1.PodResourceClaimStatus, _ int) *string { return r.ResourceClaimName }))
	return slices.ContainsFunc(lo.Compact(names), func(name *string) bool {
		var claim resourcev1.ResourceClaim
		// The scheduler reports a claim that is missing.
		if c.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: *name}, &claim) != nil || claim.Status.Allocation != nil {
			return false
		}
		return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourcev1.DeviceRequest) bool {
			if r.Exactly != nil {
				return slices.Contains(gpuDeviceClasses, r.Exactly.DeviceClassName)
			}
			return lo.EveryBy(r.FirstAvailable, func(s resourcev1.DeviceSubRequest) bool { return slices.Contains(gpuDeviceClasses, s.DeviceClassName) })
		})
	})
}

// Requirement stands for such a claim among a pod's requirements.
func Requirement() *scheduling.Requirement {
	return scheduling.NewRequirement(v1alpha1.LabelGPUPlugin, corev1.NodeSelectorOpIn, v1alpha1.GPUPluginDRA)
}

// WithHint explains Requirement, which the user did not write.
func WithHint(message string) string {
	if strings.Contains(message, Requirement().String()) {
		return message + ". A ResourceClaim for a GPU needs an NVIDIA size, and a NodeClass with gpu.dra: true"
	}
	return message
}
