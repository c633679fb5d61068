package status

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// leastMachine is smaller than any real size, so a limit that it exceeds can be reported without knowing the sizes.
var leastMachine = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("1")}

// atLimit returns nil unless every size that is open to the pool would exceed its spec.limits.
func (f facts) atLimit(pool *karpv1.NodePool) *offerings.Excess {
	// A static pool that has all of its replicas wants no more.
	if len(pool.Spec.Limits) == 0 || nodepoolutils.IsStatic(pool) && lo.FromPtr(pool.Status.Nodes) >= *pool.Spec.Replicas {
		return nil
	}
	limits := corev1.ResourceList(pool.Spec.Limits)
	if excess := offerings.OverLimit(limits, pool.Status.Resources, leastMachine); excess != nil || f.joiner.Snapshot == nil {
		return excess
	}
	class, err := f.joiner.Snapshot.Class(pool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return nil
	}
	excesses := lo.FilterMap(class.Offers(offerings.ForNodePool(pool)), func(o offerings.Offer, _ int) (*offerings.Excess, bool) {
		return offerings.OverLimit(limits, pool.Status.Resources, o.Capacity), o.Closed == nil
	})
	if lo.Contains(excesses, nil) {
		return nil
	}
	return lo.FirstOrEmpty(excesses)
}
