package repair

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/controller/safeguards"
)

func TestCoreCannotEndAJobOnAnOldVerdict(t *testing.T) {
	const deleted, retried, ended = "deleted", "retried", "ended"
	broken := func(m *member) { m.set("GPUMissing", "True", ""); m.run(2 * time.Minute) }
	blip := func(m *member) { m.set(corev1.NodeReady, "Unknown", "") }
	down := func(m *member) { blip(m); m.run(10 * time.Minute) }
	for name, tc := range map[string]struct {
		arrange func(*member)
		want    string
	}{
		"a broken node":                     {broken, deleted},
		"a job on a node that is down":      {func(m *member) { withJob(m); down(m) }, deleted},
		"a job whose node has come back":    {func(m *member) { withJob(m); down(m); m.set(corev1.NodeReady, "True", "") }, ended},
		"a job that came after the verdict": {func(m *member) { broken(m); withJob(m) }, ended},
		"the same, during a blip":           {func(m *member) { broken(m); withJob(m); blip(m) }, ended},
		"a blip with no verdict":            {blip, retried},
	} {
		m := newRig(t).add("a")
		tc.arrange(m)
		m.changeClaim(m.markUnderRepair)
		err := safeguards.Guard(m.Client, m.Clock, nil).Delete(injection.WithControllerName(t.Context(), new(disruption.Queue).Name()), m.claim)
		got := retried
		if m.read(); !m.claim.DeletionTimestamp.IsZero() {
			got = deleted
		} else if disruption.IsUnrecoverableError(err) {
			got = ended
		}
		if got != tc.want || (err == nil) != (got == deleted) {
			t.Errorf("%s: the outcome is %q with %v, want %q", name, got, err, tc.want)
		}
	}
}

func TestCoreCannotRebootUnderAJob(t *testing.T) {
	for _, job := range []bool{false, true} {
		m := newRig(t).add("a")
		m.set("GPUMissing", "True", "")
		if m.run(2 * time.Minute); job {
			withJob(m)
		}
		before := m.claim.DeepCopy()
		m.markUnderRepair()
		m.conditions().SetTrueWithReason(karpv1.ConditionTypeRebooting, karpv1.RebootReasonRequested, "")
		ctx := injection.WithControllerName(t.Context(), new(disruption.Controller).Name())
		if err := safeguards.Guard(m.Client, m.Clock, nil).Status().Patch(ctx, m.claim, client.MergeFrom(before)); (err != nil) != job {
			t.Errorf("with a job: %t; got %v", job, err)
		}
	}
}
