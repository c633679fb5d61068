package kubelet

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

var (
	earlier = metav1.NewTime(time.Unix(1000, 0))
	later   = metav1.NewTime(time.Unix(2000, 0))
)

func testVM(held ...corev1.NodeCondition) azuresim.VM {
	resources := corev1.ResourceList{"cpu": resource.MustParse("4"), "nvidia.com/gpu": resource.MustParse("1")}
	return azuresim.VM{
		NodeName: "node", Pool: "pool", ProviderID: "azure:///vm", BootID: "first", Ready: true,
		Labels:   map[string]string{"agentpool": "pool", "team": "red"},
		Taints:   []corev1.Taint{{Key: "gpu", Value: "yes", Effect: corev1.TaintEffectNoSchedule}},
		Capacity: resources, Allocatable: resources, Conditions: held,
	}
}

func TestUnchangedVMChangesNothing(t *testing.T) {
	vm := testVM(corev1.NodeCondition{Type: "GPU", Status: "False", LastTransitionTime: earlier})
	node := newNode(vm, earlier)
	node.Spec.Unschedulable = true // a user's cordon
	got := node.DeepCopy()
	setSpec(got, vm, vm)
	setStatus(got, vm, vm, later)
	if !equality.Semantic.DeepEqual(got, node) {
		t.Errorf("got %v, want %v", got, node)
	}
}

func TestChangedVMKeepsWhatOthersAdded(t *testing.T) {
	was, vm := testVM(), testVM()
	vm.Labels = map[string]string{"agentpool": "pool", "tier": "gold"}
	vm.Taints = []corev1.Taint{{Key: "new", Effect: corev1.TaintEffectNoSchedule}}
	delete(vm.Capacity, "nvidia.com/gpu")
	node := newNode(was, earlier)
	node.Labels["theirs"] = "1"
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoExecute})
	node.Status.Capacity["example.com/theirs"] = resource.MustParse("1")
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "Theirs"})

	setSpec(node, was, vm)
	setStatus(node, was, vm, later)
	if got, want := fmt.Sprint(node.Labels), "map[agentpool:pool theirs:1 tier:gold]"; got != want {
		t.Errorf("labels: got %s, want %s", got, want)
	}
	if taints := node.Spec.Taints; len(taints) != 2 || taints[0].Key != "theirs" || taints[1].Key != "new" {
		t.Errorf("taints: got %v", taints)
	}
	if _, ok := node.Status.Capacity["example.com/theirs"]; !ok || len(node.Status.Capacity) != 2 {
		t.Errorf("capacity: got %v", node.Status.Capacity)
	}
	if conditionIndex(node.Status.Conditions, "Theirs") < 0 {
		t.Errorf("conditions: got %v", node.Status.Conditions)
	}
}

func TestConditions(t *testing.T) {
	held := func(t corev1.NodeConditionType, status corev1.ConditionStatus, reason string) azuresim.VM {
		return testVM(corev1.NodeCondition{Type: t, Status: status, Reason: reason})
	}
	notReady := testVM()
	notReady.Ready = false
	for _, tc := range []struct {
		name    string
		was, vm azuresim.VM
		// patched is what somebody else wrote in between.
		patched *corev1.NodeCondition
		look    corev1.NodeConditionType
		// want is the status, reason and transition time.
		want string
	}{
		{name: "not ready", was: testVM(), vm: notReady, look: "Ready", want: "False KubeletNotReady 2000"},
		{name: "the others stay", was: testVM(), vm: notReady, look: "DiskPressure", want: "False KubeletHasNoDiskPressure 1000"},
		{name: "Ready is held", was: testVM(), vm: held("Ready", "Unknown", "Hung"), look: "Ready", want: "Unknown Hung 2000"},
		{name: "held", was: testVM(), vm: held("GPU", "False", "XID"), look: "GPU", want: "False XID 2000"},
		{name: "a new reason is no transition", was: held("GPU", "False", "XID"), vm: held("GPU", "False", "ECC"), look: "GPU", want: "False ECC 1000"},
		{name: "released", was: held("GPU", "False", "XID"), vm: testVM(), look: "GPU", want: "absent"},
		{name: "the kubelet's own is released", was: held("DiskPressure", "True", "Full"), vm: testVM(), look: "DiskPressure", want: "False KubeletHasNoDiskPressure 2000"},
		{
			name: "another's reason stands", was: held("GPU", "False", "XID"), vm: held("GPU", "False", "XID"),
			patched: &corev1.NodeCondition{Type: "GPU", Status: "False", Reason: "ECC"}, look: "GPU", want: "False ECC 1000",
		},
		{
			name: "another's status does not", was: held("GPU", "False", "XID"), vm: held("GPU", "False", "XID"),
			patched: &corev1.NodeCondition{Type: "GPU", Status: "True"}, look: "GPU", want: "False XID 2000",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			node := newNode(tc.was, earlier)
			if tc.patched != nil {
				setCondition(node, *tc.patched, earlier)
			}
			setStatus(node, tc.was, tc.vm, later)
			got := "absent"
			if i := conditionIndex(node.Status.Conditions, tc.look); i >= 0 {
				c := node.Status.Conditions[i]
				got = fmt.Sprint(c.Status, " ", c.Reason, " ", c.LastTransitionTime.Unix())
			}
			if got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestCheckUpdate(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(*corev1.Node)
		denied bool
	}{
		{"add a label", func(n *corev1.Node) { n.Labels["new"] = "1" }, false},
		{"add one of AKS's labels", func(n *corev1.Node) { n.Labels["kubernetes.azure.com/ebpf-dataplane"] = "cilium" }, true},
		{"remove another's label", func(n *corev1.Node) { delete(n.Labels, "theirs") }, false},
		{"remove the pool's label", func(n *corev1.Node) { delete(n.Labels, "team") }, true},
		{"change the pool's label", func(n *corev1.Node) { n.Labels["team"] = "blue" }, true},
		{"add a taint", func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "new"}) }, false},
		{"remove another's taint", func(n *corev1.Node) { n.Spec.Taints = n.Spec.Taints[:1] }, false},
		{"remove the pool's taint", func(n *corev1.Node) { n.Spec.Taints = n.Spec.Taints[1:] }, true},
		{"change its value", func(n *corev1.Node) { n.Spec.Taints[0].Value = "no" }, true},
		{"change its effect", func(n *corev1.Node) { n.Spec.Taints[0].Effect = corev1.TaintEffectNoExecute }, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			before := newNode(testVM(), earlier)
			before.Labels["theirs"] = "1"
			before.Spec.Taints = append(before.Spec.Taints, corev1.Taint{Key: "theirs"})
			after := before.DeepCopy()
			tc.change(after)
			if err := checkUpdate(testVM(), before, after); (err != nil) != tc.denied {
				t.Errorf("got %v, want denied: %t", err, tc.denied)
			}
		})
	}
}
