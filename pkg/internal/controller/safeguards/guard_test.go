package safeguards

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestGuardEndsARepairOnlyOnceTheFaultIsGone(t *testing.T) {
	const deleted, retried, ended = "deleted", "retried", "ended"
	for name, tc := range map[string]struct {
		ready, verdict corev1.ConditionStatus
		cordoned       bool
		want           string
	}{
		"it is still broken":               {"True", "True", true, deleted},
		"it is not Ready":                  {"Unknown", "True", true, deleted},
		"it is not Ready, and not yet due": {"Unknown", "", true, retried},
		"it has recovered":                 {"True", "", false, ended},
		"a hold withdrew the verdict":      {"True", "", true, retried},
		"a protected pod defers repair":    {"True", "False", true, retried},
	} {
		claim, node := backendfake.Claim("a"), backendfake.Node("a", tc.ready)
		claim.Status.ProviderID, node.Spec.Unschedulable = node.Spec.ProviderID, tc.cordoned
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonUnhealthy), "")
		if tc.verdict != "" {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: v1alpha1.NodeConditionNeedsRepair, Status: tc.verdict})
		}
		w := testenv.New(t, claim, node)
		w.Pass(0)
		err := Guard(w.Client, w.Clock, platform.Set{w.Platform}).Delete(injection.WithControllerName(t.Context(), new(disruption.Queue).Name()), claim)
		got := retried
		if !w.Exists(claim) {
			got = deleted
		} else if disruption.IsUnrecoverableError(err) {
			got = ended
		}
		if got != tc.want || (err == nil) != (got == deleted) {
			t.Errorf("%s: the outcome is %q with %v, want %q", name, got, err, tc.want)
		}
	}
}

func TestGuardKeepsOnlyRegisteredClaims(t *testing.T) {
	for name, unsettle := range map[string]func(*testenv.World){
		"settled":     func(*testenv.World) {},
		"user's hold": func(w *testenv.World) { w.UserFreeze = "of an incident" },
		"outage":      func(w *testenv.World) { w.Fake.Fail(backendfake.ErrOutage, backendfake.List) },
		// No poll has seen this hold yet.
		"platform's hold": func(w *testenv.World) { w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "it is stopped" }) },
	} {
		registered, foreign := backendfake.Claim("registered"), backendfake.Claim("foreign")
		registered.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
		foreign.Status, foreign.Spec.NodeClassRef.Kind = registered.Status, "OtherNodeClass"
		objects := []client.Object{registered, foreign, backendfake.Claim("launching"), backendfake.Node("a", corev1.ConditionTrue)}
		w := testenv.New(t, objects...)
		w.Pass(0)
		unsettle(w)
		w.Time.Step(10 * time.Second)
		for _, obj := range objects {
			err := Guard(w.Client, w.Clock, platform.Set{w.Platform}).Delete(t.Context(), obj)
			if keep := name != "settled" && obj == registered; w.Exists(obj) != keep || (err != nil) != keep {
				t.Errorf("%s: deleting %s answered %v", name, obj.GetName(), err)
			}
		}
	}
}
