package diagnosis

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
)

// gpuDeviceClasses are those that NVIDIA's DRA driver installs.
var gpuDeviceClasses = []string{"gpu.nvidia.com", "mig.nvidia.com"}

// warnOfInfiniBand tells a NodePool each time that it starts an InfiniBand machine beside another.
func (c *Controller) warnOfInfiniBand(ctx context.Context, pools []pool) error {
	var claims karpv1.NodeClaimList
	if err := c.Client.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodeclaims, %w", err)
	}
	seen := sets.New[types.UID]()
	for _, p := range pools {
		sizes := sets.New(lo.FilterMap(c.Types.Inspect(p.class).Sizes, func(s backend.Size, _ int) (string, bool) { return s.Name, s.InfiniBand })...)
		var uids []types.UID
		for i := range claims.Items {
			claim := &claims.Items[i]
			if claim.Labels[karpv1.NodePoolLabelKey] == p.Name && sizes.Has(claim.Labels[corev1.LabelInstanceTypeStable]) && staying(claim) {
				uids = append(uids, claim.UID)
			}
		}
		if len(uids) > 1 && !c.infiniBand.HasAll(uids...) {
			c.Recorder.Publish(event.Warning(p.NodePool, "NoSharedInfiniBand", fmt.Sprintf(
				"%d nodes have InfiniBand, and cannot reach each other over it: a fabric spans one scale set, and each node is a scale set of its own. "+
					"Run jobs that need InfiniBand between nodes on an ordinary agent pool", len(uids))))
		}
		seen.Insert(uids...)
	}
	c.infiniBand = seen
	return nil
}

// staying is false for a claim that got no machine, or whose machine is being replaced or removed.
func staying(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp.IsZero() && claim.Annotations[v1alpha1.AnnotationLaunchFailure] == "" &&
		!loop.Condition(claim, karpv1.ConditionTypeDisruptionReason).IsTrue()
}

// claimsGPU reports whether a pod waits for a GPU through a ResourceClaim.
func (c *Controller) claimsGPU(ctx context.Context, pod *corev1.Pod) bool {
	names := slices.Concat(
		lo.Map(pod.Spec.ResourceClaims, func(r corev1.PodResourceClaim, _ int) *string { return r.ResourceClaimName }),
		lo.Map(pod.Status.ResourceClaimStatuses, func(r corev1.PodResourceClaimStatus, _ int) *string { return r.ResourceClaimName }))
	return slices.ContainsFunc(lo.Compact(names), func(name *string) bool {
		var claim resourcev1.ResourceClaim
		// The scheduler reports a claim that is missing.
		if c.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: *name}, &claim) != nil || claim.Status.Allocation != nil {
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

// needsDRA stands for such a claim among a pod's requirements.
func needsDRA() *scheduling.Requirement {
	return scheduling.NewRequirement(v1alpha1.LabelGPUPlugin, corev1.NodeSelectorOpIn, v1alpha1.GPUPluginDRA)
}

// withDRAHint explains needsDRA, which the user did not write.
func withDRAHint(message string) string {
	if strings.Contains(message, needsDRA().String()) {
		return message + ". A ResourceClaim for a GPU needs an NVIDIA size, and a NodeClass with gpu.dra: true"
	}
	return message
}
