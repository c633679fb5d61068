package planner

import (
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// antiAffinitySlots turns the rules that keep pods off each other's nodes into resources.
// A seat that Kubernetes does not enforce would hide placements that go wrong, so only mutual rules get any.
type antiAffinitySlots struct {
	// seats are what a node has, and taken is what each pod needs.
	seats corev1.ResourceList
	taken map[types.UID]corev1.ResourceList
	// uneven are the pods on either side of a rule that is not mutual.
	uneven sets.Set[types.UID]
}

func newAntiAffinitySlots(pods []*corev1.Pod) antiAffinitySlots {
	s := antiAffinitySlots{seats: corev1.ResourceList{}, taken: map[types.UID]corev1.ResourceList{}, uneven: sets.New[types.UID]()}
	holders := map[corev1.ResourceName]sets.Set[types.UID]{}
	var rules []exclusion
	for _, pod := range pods {
		for _, port := range scheduling.GetHostPorts(pod) {
			s.take(pod.UID, corev1.ResourceName(fmt.Sprintf("%s port %d", port.Protocol, port.Port)), 1)
		}
		for _, rule := range exclusions(pod) {
			if holders[rule.name] == nil {
				holders[rule.name], rules = sets.New[types.UID](), append(rules, rule)
			}
			holders[rule.name].Insert(pod.UID)
		}
	}
	for _, rule := range rules {
		s.apply(rule, holders[rule.name], rule.selected(pods))
	}
	return s
}

func (s antiAffinitySlots) apply(rule exclusion, holders, selected sets.Set[types.UID]) {
	if selected.Len() == 0 {
		return
	}
	if rule.namespace == metav1.NamespaceAll || !holders.Equal(selected) {
		s.uneven.Insert(holders.Union(selected).UnsortedList()...)
		return
	}
	for pod := range holders {
		s.take(pod, rule.name, rule.seats)
	}
}

func (s antiAffinitySlots) take(pod types.UID, name corev1.ResourceName, seats int64) {
	s.seats[name] = *resource.NewQuantity(seats, resource.DecimalSI)
	s.taken[pod] = lo.Assign(s.taken[pod], corev1.ResourceList{name: *resource.NewQuantity(1, resource.DecimalSI)})
}

// exclusion limits how many of the pods that it selects a node takes.
type exclusion struct {
	name corev1.ResourceName
	// namespace is NamespaceAll where the rule picks its own namespaces, so that it may select fewer pods than it seems to.
	namespace string
	selector  labels.Selector
	seats     int64
}

func (e exclusion) selected(pods []*corev1.Pod) sets.Set[types.UID] {
	return sets.New(lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (types.UID, bool) {
		return pod.UID, (e.namespace == metav1.NamespaceAll || e.namespace == pod.Namespace) && e.selector.Matches(labels.Set(pod.Labels))
	})...)
}

func exclusions(pod *corev1.Pod) []exclusion {
	var rules []exclusion
	add := func(namespace string, among *metav1.LabelSelector, seats int32) {
		if among == nil {
			return
		}
		selector, err := metav1.LabelSelectorAsSelector(among)
		if err != nil {
			namespace, selector = metav1.NamespaceAll, labels.Everything()
		}
		name := corev1.ResourceName(fmt.Sprintf("%d of %s in %s", seats, selector, namespace))
		rules = append(rules, exclusion{name, namespace, selector, int64(seats)})
	}
	for _, term := range lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution {
		if term.TopologyKey == corev1.LabelHostname {
			add(lo.Ternary(len(term.Namespaces) == 0 && term.NamespaceSelector == nil, pod.Namespace, metav1.NamespaceAll), term.LabelSelector, 1)
		}
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.TopologyKey == corev1.LabelHostname && spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			add(pod.Namespace, spread.LabelSelector, spread.MaxSkew)
		}
	}
	return rules
}
