package repair

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// A step changes the world, lets time pass, and expects the verdict's reason and whether the node is cordoned.
type step struct {
	change   func(*testenv.World, *corev1.Node)
	wait     time.Duration
	reason   string
	cordoned bool
}

func TestVerdicts(t *testing.T) {
	nothing := func(*testenv.World, *corev1.Node) {}
	silent := func(w *testenv.World, node *corev1.Node) {
		node.Status.Conditions[0].Status, node.Status.Conditions[0].LastTransitionTime = corev1.ConditionUnknown, metav1.NewTime(w.Time.Now())
	}
	freeze := func(why string) func(*testenv.World, *corev1.Node) {
		return func(w *testenv.World, _ *corev1.Node) { w.UserFreeze = why }
	}
	for name, tc := range map[string]struct {
		initialized, longJob bool
		steps                []step
	}{
		"a GPU fault":                       {true, false, []step{{nothing, time.Minute, "", false}, {nothing, time.Minute, "RebootForGPUMissing", true}}},
		"a node that waits for its driver":  {false, false, []step{{nothing, time.Hour, "", false}}},
		"a long job outlasts a short blip":  {true, true, []step{{nothing, time.Hour, "RepairDeferred", true}, {silent, 0, "RepairDeferred", true}, {nothing, 5 * time.Minute, "RepairDeferred", true}, {nothing, 5 * time.Minute, "Replace", true}}},
		"a hold keeps the broken node shut": {true, false, []step{{nothing, time.Hour, "RebootForGPUMissing", true}, {freeze("incident"), time.Hour, "", true}, {freeze(""), time.Minute, "", true}, {nothing, time.Minute, "RebootForGPUMissing", true}}},
	} {
		t.Run(name, func(t *testing.T) {
			claim, node := backendfake.Claim("a"), backendfake.Node("a", corev1.ConditionTrue)
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "GPUMissing", Status: corev1.ConditionTrue, LastTransitionTime: claim.CreationTimestamp})
			w, pod := testenv.New(t, claim, node), backendfake.Pod("train", node)
			claim.Status.ProviderID = node.Spec.ProviderID
			conditions := claim.StatusConditions(status.WithClock(w.Time))
			if conditions.SetTrue(karpv1.ConditionTypeRegistered); tc.initialized {
				conditions.SetTrue(karpv1.ConditionTypeInitialized)
			}
			w.Must(w.Client.Status().Update(t.Context(), claim))
			if tc.longJob {
				pod.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
			}
			w.Must(w.Client.Create(t.Context(), pod))
			c := New(w.Env, Options{NotReady: 10 * time.Minute, GPUProblem: 2 * time.Minute}, true)
			for i, s := range tc.steps {
				s.change(w, node)
				w.Must(w.Client.Status().Update(t.Context(), node))
				w.Pass(s.wait)
				_, err := c.Reconcile(t.Context(), claim)
				w.Must(err)
				w.Exists(node)
				if got := nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).Reason; got != s.reason || node.Spec.Unschedulable != s.cordoned {
					t.Fatalf("step %d: the verdict is %q and cordoned is %t, want %q and %t", i, got, node.Spec.Unschedulable, s.reason, s.cordoned)
				}
			}
		})
	}
}

func TestAFaultAfterARebootGetsAnotherOnlyBeyondTheWindow(t *testing.T) {
	for window, want := range map[time.Duration]string{0: "RebootForGPUMissing", time.Hour: "RebootForGPUMissing", 24 * time.Hour: "Replace"} {
		claim, node := backendfake.Claim("a"), backendfake.Node("a", corev1.ConditionTrue)
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "GPUMissing", Status: corev1.ConditionTrue, LastTransitionTime: claim.CreationTimestamp})
		w := testenv.New(t, claim, node)
		claim.Status.ProviderID = node.Spec.ProviderID
		conditions := claim.StatusConditions(status.WithClock(w.Time))
		conditions.SetTrue(karpv1.ConditionTypeRegistered)
		conditions.SetFalse(karpv1.ConditionTypeRebooting, karpv1.RebootReasonSucceeded, "")
		w.Must(w.Client.Status().Update(t.Context(), claim))
		w.Pass(2 * time.Hour)

		_, err := New(w.Env, Options{GPUProblem: 2 * time.Minute, RelapseWindow: window}, true).Reconcile(t.Context(), claim)
		w.Must(err)
		w.Exists(node)
		if got := nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).Reason; got != want {
			t.Errorf("with a window of %s the verdict is %q, want %q", window, got, want)
		}
	}
}
