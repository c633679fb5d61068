package cost

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

var (
	nvidia = backend.GPU{Manufacturer: backend.NVIDIA}
	amd    = backend.GPU{Manufacturer: backend.AMD}
)

// devicesHeld counts, by the Node's name, the GPU devices that pods hold, through resource requests or ResourceClaims.
func devicesHeld(c Cluster) map[string]int64 {
	held := map[string]int64{}
	nodeOf := map[types.UID]string{}
	for i := range c.Pods {
		pod := &c.Pods[i]
		if pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		nodeOf[pod.UID] = pod.Spec.NodeName
		for name, amount := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			// If kube-scheduler has turned the request into a ResourceClaim, the loop over ResourceClaims below counts it.
			if isGPU(name) && pod.Status.ExtendedResourceClaimStatus == nil {
				held[pod.Spec.NodeName] += amount.Value()
			}
		}
	}

	// Several pods may share a ResourceClaim, and several ResourceClaims may share a device, so a set counts each device once.
	type device struct{ node, pool, name string }
	devices := sets.New[device]()
	for i := range c.ResourceClaims {
		status := &c.ResourceClaims[i].Status
		if status.Allocation == nil {
			continue
		}
		for _, d := range status.Allocation.Devices.Results {
			// Admin access is for monitoring, and keeps no pod from the device.
			if !slices.Contains([]string{nvidia.Driver(), amd.Driver()}, d.Driver) || d.AdminAccess != nil && *d.AdminAccess {
				continue
			}
			for _, consumer := range status.ReservedFor {
				devices.Insert(device{nodeOf[consumer.UID], d.Pool, d.Device})
			}
		}
	}
	for d := range devices {
		held[d.node]++
	}
	return held
}

// isGPU reports whether a resource is a GPU, including the names under which NVIDIA's plug-in offers shared GPUs and MIG instances.
func isGPU(name corev1.ResourceName) bool {
	return name == nvidia.Resource() || name == amd.Resource() ||
		name == nvidia.Resource()+".shared" || strings.HasPrefix(string(name), "nvidia.com/mig-")
}
