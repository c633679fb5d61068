package kaito

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
)

// Review implements loop.Review.
type Review struct {
	// HidesNodePool means that the controllers read through HideNodePool.
	HidesNodePool bool
	// HandedOver reports whether gpu-provisioner has a Ready pod, and so serves KAITO's claims.
	HandedOver func() bool
}

// ServedElsewhere is true of KAITO's claims that Joiner has not launched, and of all of them once gpu-provisioner has taken over.
func (r Review) ServedElsewhere(claim *karpv1.NodeClaim) bool {
	launchedByJoiner := claim.Labels[v1alpha1.LabelInstanceCPU] != "" || strings.HasPrefix(claim.Status.ProviderID, "joiner://")
	return isOwnClaim(claim) && (!launchedByJoiner || r.HandedOver())
}

// WhyUnserved finds the claims that wait for a broken gpu-provisioner, and those of a NodePool that has KAITO's name.
func (r Review) WhyUnserved(p *platform.Platform, claim *karpv1.NodeClaim) *cost.Unserved {
	ofHiddenPool := slices.ContainsFunc(claim.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == "NodePool" && ref.Name == kaitoapi.NodePool })
	switch {
	case backend.Yielded(p.Backend) && !r.HandedOver():
		return &cost.Unserved{
			Reason:  "GPUProvisionerNotReady",
			Message: "Joiner leaves KAITO's claims to gpu-provisioner, and none of its pods is Ready, so nothing launches or deletes their machines.",
			Remedy:  "Repair gpu-provisioner, or scale it to zero so that Joiner takes over.",
		}
	case r.HidesNodePool && ofHiddenPool && claim.DeletionTimestamp.IsZero():
		return &cost.Unserved{
			Reason:  "NodePoolNameReserved",
			Message: "Joiner ignores the NodePool " + kaitoapi.NodePool + ", whose name is reserved for KAITO, so this node is neither consolidated nor replaced when it drifts.",
			Remedy:  "Create the NodePool under another name. Then delete each of these NodeClaims when its pods may move, and last the old NodePool.",
		}
	default:
		return nil
	}
}
