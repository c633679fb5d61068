package initialization

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestCoresTaintComesOffAgainAfterAReimage(t *testing.T) {
	users := corev1.Taint{Key: "start-up", Effect: corev1.TaintEffectNoSchedule}
	for registered, want := range map[bool][]corev1.Taint{true: {users}, false: {users, karpv1.UnregisteredNoExecuteTaint}} {
		node, claim := backendfake.Node("a", corev1.ConditionTrue), backendfake.Claim("a")
		node.Spec.Taints, claim.Status.ProviderID = []corev1.Taint{users, karpv1.UnregisteredNoExecuteTaint}, node.Spec.ProviderID
		if registered {
			claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
		}
		w := testenv.New(t, node, claim)
		_, err := (&Controller{Env: w.Env, Timeout: time.Minute}).Reconcile(t.Context(), claim)
		w.Must(err)
		w.Must(w.Client.Get(t.Context(), client.ObjectKeyFromObject(node), node))
		if diff := cmp.Diff(want, node.Spec.Taints); diff != "" {
			t.Errorf("registered %t: %s", registered, diff)
		}
	}
}

func TestCoresTaintIsLeftToCoreAtFirst(t *testing.T) {
	node, claim := backendfake.Node("a", corev1.ConditionTrue), backendfake.Claim("a")
	node.Spec.Taints, claim.Status.ProviderID = []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}, node.Spec.ProviderID
	w := testenv.New(t, node, claim)
	w.Fake.Put(backendfake.Running("a"))
	w.Pass(0)
	claim.StatusConditions(status.WithClock(w.Time)).SetTrue(karpv1.ConditionTypeRegistered)
	for _, taints := range []int{1, 0} {
		result, err := (&Controller{Env: w.Env, Timeout: time.Minute}).Reconcile(t.Context(), claim)
		w.Must(err)
		if w.Exists(node); len(node.Spec.Taints) != taints {
			t.Fatalf("the taints are %v, want %d", node.Spec.Taints, taints)
		}
		w.Pass(result.RequeueAfter)
	}
}
