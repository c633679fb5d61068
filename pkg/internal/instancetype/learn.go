package instancetype

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// learned are the resources that the kubelet itself reports. A missing GPU is a fault, and no lesson.
var learned = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods}

// observation is the least that real nodes of a size have had.
type observation struct {
	capacity, allocatable corev1.ResourceList
}

// Learn replaces the prediction for a size with the figures of a node made from the class as it is now.
// Nodes of one size differ a little, so the least is kept: a pod that fits it fits them all.
func (p *Provider) Learn(class backend.NodeClass, size string, status corev1.NodeStatus) {
	o := observation{lo.PickByKeys(status.Capacity, learned), lo.PickByKeys(status.Allocatable, learned)}
	for _, name := range learned {
		if resources.IsZero(o.capacity[name]) || resources.IsZero(o.allocatable[name]) {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.state(class)
	before, seen := s.observed[size]
	if seen {
		o = observation{resources.MinResources(o.capacity, before.capacity), resources.MinResources(o.allocatable, before.allocatable)}
	}
	if !equality.Semantic.DeepEqual(o.allocatable, before.allocatable) {
		s.observed[size], s.table = o, nil
	}
}
