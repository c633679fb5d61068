package repair

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestARebootThatNeverBeginsEndsInReplacement(t *testing.T) {
	const issued, limit = karpv1.RebootReasonIssued, 10 * time.Minute
	for name, tc := range map[string]struct {
		phase, boot              string
		ready                    corev1.ConditionStatus
		waited                   time.Duration
		vetoed, frozenAt, silent bool
		wantGo                   bool
	}{
		"it runs on":         {phase: issued, boot: "old", ready: "True", waited: limit + time.Second, wantGo: true},
		"it has time left":   {phase: issued, boot: "old", ready: "True", waited: limit - time.Second},
		"it is down":         {phase: issued, boot: "old", ready: "Unknown", waited: time.Hour},
		"it is back":         {phase: issued, boot: "new", ready: "True", waited: time.Hour},
		"it still drains":    {phase: karpv1.RebootReasonRequested, boot: "old", ready: "True", waited: time.Hour},
		"repair is vetoed":   {phase: issued, boot: "old", ready: "True", waited: time.Hour, vetoed: true},
		"there is a hold":    {phase: issued, boot: "old", ready: "True", waited: time.Hour, frozenAt: true},
		"its host is silent": {phase: issued, boot: "old", ready: "True", waited: time.Hour, silent: true},
	} {
		t.Run(name, func(t *testing.T) {
			claim, node := backendfake.Claim("a"), backendfake.Node("a", tc.ready)
			claim.Annotations, node.Status.NodeInfo.BootID = map[string]string{karpv1.RebootPreBootIDAnnotationKey: "old"}, tc.boot
			if tc.vetoed {
				node.Annotations = map[string]string{karpv1.DoNotRepairAnnotationKey: "true"}
			}
			w := testenv.New(t, claim, node)
			claim.Status.ProviderID = node.Spec.ProviderID
			conditions := claim.StatusConditions(status.WithClock(w.Time))
			conditions.SetTrue(karpv1.ConditionTypeRegistered)
			conditions.SetTrue(karpv1.ConditionTypeInitialized)
			conditions.SetUnknownWithReason(karpv1.ConditionTypeInitialized, karpv1.RebootReasonRebooting, "")
			conditions.SetTrueWithReason(karpv1.ConditionTypeRebooting, tc.phase, "")
			w.Must(w.Client.Status().Update(t.Context(), claim))
			if tc.frozenAt {
				w.UserFreeze = "of an incident"
			}
			if tc.silent {
				machine := backendfake.Running("a")
				machine.State = backend.Unknown
				w.Fake.Put(machine)
			}

			c := New(w.Env, Options{RebootStart: limit}, true)
			for _, wait := range []time.Duration{0, tc.waited} {
				w.Pass(wait)
				result, err := c.Reconcile(t.Context(), claim)
				if w.Must(err); result.RequeueAfter == 0 {
					t.Error("nothing would wake the controller at the deadline")
				}
			}
			if gone := !w.Exists(claim); gone != tc.wantGo {
				t.Errorf("the claim is gone: %t, want %t", gone, tc.wantGo)
			}
		})
	}
}
