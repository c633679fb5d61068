package kubelet

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// healthy is what a kubelet reports when nothing is wrong.
var healthy = []corev1.NodeCondition{
	{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory", Message: "kubelet has sufficient memory available"},
	{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure", Message: "kubelet has no disk pressure"},
	{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID", Message: "kubelet has sufficient PID available"},
	{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "kubelet is posting ready status"},
}

// newNode returns the Node that a VM's kubelet registers.
func newNode(vm azuresim.VM, now metav1.Time) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: vm.NodeName},
		Spec:       corev1.NodeSpec{ProviderID: vm.ProviderID},
	}
	node.Spec.Taints = slices.Clone(vm.InitializationTaints)
	setSpec(node, azuresim.VM{}, vm)
	setStatus(node, azuresim.VM{}, vm, now)
	return node
}

// setSpec updates a Node's labels, taints and cordon for a VM that changed from was to vm. It keeps whatever others have added.
func setSpec(node *corev1.Node, was, vm azuresim.VM) {
	for key := range was.Labels {
		delete(node.Labels, key)
	}
	if node.Labels == nil {
		node.Labels = map[string]string{}
	}
	maps.Copy(node.Labels, vm.Labels)

	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return (taintIndex(was.Taints, t) >= 0 || t.Key == vm.RemovedTaintKey) && taintIndex(vm.Taints, t) < 0
	})
	for _, taint := range vm.Taints {
		if i := taintIndex(node.Spec.Taints, taint); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}

	if cordoned := vm.Draining || vm.Cordoned; cordoned || was.Draining || was.Cordoned {
		node.Spec.Unschedulable = cordoned
	}
}

// setStatus updates a Node's status for a VM that changed from was to vm. It keeps conditions and resources that others have added.
func setStatus(node *corev1.Node, was, vm azuresim.VM, now metav1.Time) {
	status := &node.Status
	status.Capacity = mergeResources(status.Capacity, was.Capacity, vm.Capacity)
	status.Allocatable = mergeResources(status.Allocatable, was.Allocatable, vm.Allocatable)
	status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: vm.InternalIP},
		{Type: corev1.NodeHostName, Address: vm.NodeName},
	}
	status.NodeInfo.BootID = vm.BootID
	status.NodeInfo.KubeletVersion = vm.KubeletVersion
	status.NodeInfo.Architecture = vm.Arch
	status.NodeInfo.OperatingSystem = "linux"

	before, after := conditions(was), conditions(vm)
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.NodeCondition) bool {
		return conditionIndex(before, c.Type) >= 0 && conditionIndex(after, c.Type) < 0
	})
	for _, c := range after {
		// Several writers may share a condition. Keep another writer's reason as long as the status matches and the VM's
		// own condition has not changed.
		if i := conditionIndex(status.Conditions, c.Type); i < 0 || status.Conditions[i].Status != c.Status || !slices.Contains(before, c) {
			setCondition(node, c, now)
		}
	}
}

// setLost marks the kubelet's conditions as the node controller does when heartbeats stop.
func setLost(node *corev1.Node, now metav1.Time) {
	for _, c := range healthy {
		setCondition(node, corev1.NodeCondition{
			Type: c.Type, Status: corev1.ConditionUnknown, Reason: "NodeStatusUnknown", Message: "Kubelet stopped posting node status.",
		}, now)
	}
}

// conditions returns what a VM reports, without times.
func conditions(vm azuresim.VM) []corev1.NodeCondition {
	all := slices.Clone(healthy)
	if !vm.Ready {
		all[conditionIndex(all, corev1.NodeReady)] = corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady", Message: "kubelet is not ready",
		}
	}
	for _, held := range vm.Conditions {
		held.LastHeartbeatTime, held.LastTransitionTime = metav1.Time{}, metav1.Time{}
		if i := conditionIndex(all, held.Type); i >= 0 {
			all[i] = held
		} else {
			all = append(all, held)
		}
	}
	return all
}

// setCondition sets a condition. It updates the transition time only if the status changes, and does nothing if nothing changes.
func setCondition(node *corev1.Node, c corev1.NodeCondition, now metav1.Time) {
	c.LastHeartbeatTime, c.LastTransitionTime = now, now
	i := conditionIndex(node.Status.Conditions, c.Type)
	if i < 0 {
		node.Status.Conditions = append(node.Status.Conditions, c)
		return
	}
	if old := node.Status.Conditions[i]; old.Status == c.Status {
		if old.Reason == c.Reason && old.Message == c.Message {
			return
		}
		c.LastTransitionTime = old.LastTransitionTime
	}
	node.Status.Conditions[i] = c
}

// mergeResources replaces the VM's old resources with its new ones, and keeps the extended resources that others advertise.
func mergeResources(have, was, want corev1.ResourceList) corev1.ResourceList {
	return lo.Assign(lo.OmitByKeys(have, lo.Keys(was)), want.DeepCopy())
}

func isReady(node *corev1.Node) bool {
	i := conditionIndex(node.Status.Conditions, corev1.NodeReady)
	return i >= 0 && node.Status.Conditions[i].Status == corev1.ConditionTrue
}

func conditionIndex(all []corev1.NodeCondition, t corev1.NodeConditionType) int {
	return slices.IndexFunc(all, func(c corev1.NodeCondition) bool { return c.Type == t })
}

// taintIndex finds a taint by key and effect, which is its identity.
func taintIndex(all []corev1.Taint, taint corev1.Taint) int {
	return slices.IndexFunc(all, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}
