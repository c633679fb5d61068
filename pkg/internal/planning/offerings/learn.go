package offerings

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// nodesKept is how many of a size's newest nodes count. With three, the median ignores one faulty node.
	nodesKept = 3
	// plausibleShare is the least of the prediction that a single node may offer and still be believed.
	plausibleShare = 0.9
	// recheckAfter is how long several nodes' figures may keep a pod from a size before the size is tried again.
	recheckAfter = 24 * time.Hour
)

// reportedByKubelet are the resources that the kubelet itself reports. A missing GPU is a fault, and says nothing about the size.
var reportedByKubelet = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods}

// Learned is what real nodes of a size have had. It replaces the back end's prediction.
type Learned struct {
	Capacity    corev1.ResourceList `json:"Capacity"`
	Allocatable corev1.ResourceList `json:"Allocatable"`
}

// nodeReport is what one node had.
type nodeReport struct {
	Learned
	node    string
	created time.Time
}

// Learn corrects the prediction for a size with the figures of a node that was made from the class as it is now.
// The requests are those that the node was bought for.
func (p *Provider) Learn(class backend.NodeClass, size string, node *corev1.Node, requests corev1.ResourceList) {
	report := nodeReport{
		Learned{lo.PickByKeys(node.Status.Capacity, reportedByKubelet), lo.PickByKeys(node.Status.Allocatable, reportedByKubelet)},
		node.Name, node.CreationTimestamp.Time,
	}
	for _, name := range reportedByKubelet {
		if resources.IsZero(report.Capacity[name]) || resources.IsZero(report.Allocatable[name]) {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.table(class).byName[strings.ToLower(size)]
	if r == nil {
		return
	}
	s := p.state(class)
	before := s.reports[r.Name]
	reports := append(lo.Reject(before, func(old nodeReport, _ int) bool { return old.node == report.node }), report)
	slices.SortFunc(reports, func(a, b nodeReport) int { return cmp.Or(b.created.Compare(a.created), cmp.Compare(a.node, b.node)) })
	reports = reports[:min(len(reports), nodesKept)]
	if slices.EqualFunc(reports, before, func(a, b nodeReport) bool {
		return a.node == b.node && equality.Semantic.DeepEqual(a.Allocatable, b.Allocatable)
	}) {
		return
	}
	s.reports[r.Name] = reports

	o := median(reports)
	// A single node with far less than predicted is probably faulty, and is ignored. It is believed if it was too small
	// for the pods that it was launched for, so that they get another size next.
	if len(reports) == 1 && !plausible(o.Allocatable, predicted(r.Size)) && resources.Fits(lo.PickByKeys(requests, reportedByKubelet), o.Allocatable) {
		s.forget(r.Name)
	} else if !equality.Semantic.DeepEqual(o.Allocatable, s.observed[r.Name].Allocatable) {
		s.observed[r.Name], s.table = o, nil
	}
}

// Reconsider takes the requests of a pod that got no node. It goes back to the prediction for each size that would then
// hold the pod, if only one node, or only old nodes, had less. The next node of that size shows which is right.
func (p *Provider) Reconsider(class backend.NodeClass, requests corev1.ResourceList) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t, s := p.table(class), p.state(class)
	for size := range s.observed {
		reports, r := s.reports[size], t.byName[strings.ToLower(size)]
		weak := len(reports) == 1 || len(reports) > 1 && p.clock.Since(reports[0].created) > recheckAfter
		if !weak || r == nil || resources.Fits(predicted(r.Size), r.allocatable) {
			continue
		}
		// DaemonSets take their share too, so a pod may be shut out even if it alone fits what was observed.
		if resources.Fits(requests, lo.Assign(r.allocatable, predicted(r.Size))) {
			s.forget(size)
		}
	}
}

// forget goes back to the prediction for a size, until another of its nodes reports.
func (s *classState) forget(size string) {
	if _, ok := s.observed[size]; ok {
		delete(s.observed, size)
		s.table = nil
	}
}

// median takes the middle node for each resource, and the larger of two.
func median(reports []nodeReport) Learned {
	o := Learned{corev1.ResourceList{}, corev1.ResourceList{}}
	for _, name := range reportedByKubelet {
		ordered := slices.SortedFunc(slices.Values(reports), func(a, b nodeReport) int { return resources.Cmp(a.Allocatable[name], b.Allocatable[name]) })
		middle := ordered[len(ordered)/2]
		o.Capacity[name], o.Allocatable[name] = middle.Capacity[name], middle.Allocatable[name]
	}
	return o
}

func predicted(s *backend.Size) corev1.ResourceList {
	return resources.Subtract(s.Capacity, resources.Merge(s.Reserved, s.Eviction))
}

func plausible(reported, predicted corev1.ResourceList) bool {
	return lo.EveryBy(reportedByKubelet, func(name corev1.ResourceName) bool {
		got, want := reported[name], predicted[name]
		return got.AsApproximateFloat64() >= plausibleShare*want.AsApproximateFloat64()
	})
}
