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

// antiAffinitySlots models the rules that keep pods off each other's nodes (host ports, anti-affinity and spread by host name) as made-up resources: a
// node has some slots, and each pod under the rule needs one. Only a mutual rule gets slots, meaning that the pods that have the rule are exactly the
// pods that it selects. Slots for any other rule would hide bad placements that kube-scheduler allows.
type antiAffinitySlots struct {
	// slots has the slots of one node, and needs has the slots that each pod takes.
	slots corev1.ResourceList
	needs map[types.UID]corev1.ResourceList
	// oneSided holds the pods that have, or are selected by, a rule that is not mutual.
	oneSided sets.Set[types.UID]
}

func newAntiAffinitySlots(pods []*corev1.Pod) antiAffinitySlots {
	s := antiAffinitySlots{slots: corev1.ResourceList{}, needs: map[types.UID]corev1.ResourceList{}, oneSided: sets.New[types.UID]()}
	owners := map[corev1.ResourceName]sets.Set[types.UID]{}
	var rules []hostLimit
	for _, pod := range pods {
		for _, port := range scheduling.GetHostPorts(pod) {
			s.take(pod.UID, corev1.ResourceName(fmt.Sprintf("%s port %d", port.Protocol, port.Port)), 1)
		}
		for _, rule := range hostLimits(pod) {
			if owners[rule.name] == nil {
				owners[rule.name], rules = sets.New[types.UID](), append(rules, rule)
			}
			owners[rule.name].Insert(pod.UID)
		}
	}
	for _, rule := range rules {
		s.apply(rule, owners[rule.name], rule.selected(pods))
	}
	return s
}

func (s antiAffinitySlots) apply(rule hostLimit, owners, selected sets.Set[types.UID]) {
	if selected.Len() == 0 {
		return
	}
	if rule.namespace == metav1.NamespaceAll || !owners.Equal(selected) {
		s.oneSided.Insert(owners.Union(selected).UnsortedList()...)
		return
	}
	for pod := range owners {
		s.take(pod, rule.name, rule.slots)
	}
}

func (s antiAffinitySlots) take(pod types.UID, name corev1.ResourceName, slots int64) {
	s.slots[name] = *resource.NewQuantity(slots, resource.DecimalSI)
	s.needs[pod] = lo.Assign(s.needs[pod], corev1.ResourceList{name: *resource.NewQuantity(1, resource.DecimalSI)})
}

// hostLimit is a pod's rule that allows only so many of the pods that it selects on one node.
type hostLimit struct {
	name corev1.ResourceName
	// namespace is NamespaceAll if the rule lists or selects namespaces. The selected method may then return more pods than the rule matches.
	namespace string
	selector  labels.Selector
	slots     int64
}

func (e hostLimit) selected(pods []*corev1.Pod) sets.Set[types.UID] {
	return sets.New(lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (types.UID, bool) {
		return pod.UID, (e.namespace == metav1.NamespaceAll || e.namespace == pod.Namespace) && e.selector.Matches(labels.Set(pod.Labels))
	})...)
}

func hostLimits(pod *corev1.Pod) []hostLimit {
	var rules []hostLimit
	add := func(namespace string, among *metav1.LabelSelector, slots int32) {
		if among == nil {
			return
		}
		selector, err := metav1.LabelSelectorAsSelector(among)
		if err != nil {
			namespace, selector = metav1.NamespaceAll, labels.Everything()
		}
		name := corev1.ResourceName(fmt.Sprintf("%d of %s in %s", slots, selector, namespace))
		rules = append(rules, hostLimit{name, namespace, selector, int64(slots)})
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
