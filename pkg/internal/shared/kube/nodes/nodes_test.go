package nodes_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func TestWorkingAndProtectedPods(t *testing.T) {
	ownedBy := func(version, kind string) func(*corev1.Node, *corev1.Pod) {
		return func(_ *corev1.Node, p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: "owner"}}
		}
	}
	for name, tc := range map[string]struct {
		change             func(*corev1.Node, *corev1.Pod)
		working, protected int
	}{
		"a long job":       {func(*corev1.Node, *corev1.Pod) {}, 1, 1},
		"an ordinary pod":  {func(_ *corev1.Node, p *corev1.Pod) { p.Annotations = nil }, 1, 0},
		"the pod opted in": {func(_ *corev1.Node, p *corev1.Pod) { p.Annotations[v1alpha1.AnnotationEvictOnFault] = "true" }, 1, 0},
		"the node opted in": {func(n *corev1.Node, _ *corev1.Pod) {
			n.Annotations = map[string]string{v1alpha1.AnnotationEvictOnFault: "true"}
		}, 1, 0},
		"ended":            {func(_ *corev1.Node, p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }, 0, 0},
		"on another node":  {func(_ *corev1.Node, p *corev1.Pod) { p.Spec.NodeName = "other" }, 0, 0},
		"a silent kubelet": {func(n *corev1.Node, _ *corev1.Pod) { n.Status.Conditions[0].Status = corev1.ConditionUnknown }, 0, 1},
		"a daemon":         {ownedBy("apps/v1", "DaemonSet"), 0, 0},
		"a static pod":     {ownedBy("v1", "Node"), 0, 0},
	} {
		node := backendfake.Node("a", corev1.ConditionTrue)
		pod := backendfake.Pod("job", node)
		pod.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
		tc.change(node, pod)
		w := testenv.New(t, pod)
		working, err := nodes.PodsOnReadyNodes(t.Context(), w.Client, []*corev1.Node{nil, node})
		w.Must(err)
		protected, err := nodes.ProtectedPods(t.Context(), w.Client, w.Clock, node)
		w.Must(err)
		if len(working) != tc.working || len(protected) != tc.protected {
			t.Errorf("%s: %d working and %d protected", name, len(working), len(protected))
		}
	}
}

func TestUncordonLeavesAnothersCordon(t *testing.T) {
	for _, theirs := range []bool{false, true} {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: theirs}}
		nodes.Cordon(node, "a fault")
		cordoned := node.Spec.Unschedulable
		nodes.Uncordon(node)
		if !cordoned || node.Spec.Unschedulable != theirs || len(node.Annotations) > 0 {
			t.Errorf("cordoned before: %t; got %+v with %v", theirs, node.Spec, node.Annotations)
		}
	}
}

func TestNames(t *testing.T) {
	for names, want := range map[string]string{"": "", "edcba": "a, b, c, d, e", "gfedcba": "a, b, c, d, e and 2 more"} {
		var claims []*karpv1.NodeClaim
		for _, name := range names {
			claims = append(claims, backendfake.Claim(string(name)))
		}
		if got := nodes.Names(claims); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
