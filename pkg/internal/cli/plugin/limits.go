package plugin

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// ReasonNodePoolLimit is the reason that goes with an Excess.
const ReasonNodePoolLimit = "NodePoolLimit"

// Excess is one of a pool's spec.limits that another machine would pass.
type Excess struct {
	Resource           corev1.ResourceName
	Limit, Used, Added resource.Quantity
}

func (e *Excess) String() string {
	return fmt.Sprintf("the limit on %s is %s, with %s in use", e.Resource, &e.Limit, &e.Used)
}

// Total is the limit that would allow the machine.
func (e *Excess) Total() *resource.Quantity {
	total := e.Used.DeepCopy()
	total.Add(e.Added)
	return &total
}

// OverLimit returns nil if the pool may add a machine. It counts the whole capacity, as core does.
func OverLimit(pool *karpv1.NodePool, capacity corev1.ResourceList) *Excess {
	for _, name := range slices.Sorted(maps.Keys(pool.Spec.Limits)) {
		e := &Excess{Resource: name, Limit: pool.Spec.Limits[name], Used: pool.Status.Resources[name], Added: capacity[name]}
		if name == resources.Node {
			e.Added.Set(1)
		}
		if e.Total().Cmp(e.Limit) > 0 {
			return e
		}
	}
	return nil
}
