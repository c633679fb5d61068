package hold

import (
	"maps"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/backendfake/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

const recovery = 10 * time.Minute

// vetoedAfter makes a pass after some time, reads the Node again, and reports whether core must leave it alone.
func vetoedAfter(t *testing.T, w *testenv.World, d time.Duration, node *corev1.Node) bool {
	t.Helper()
	w.Pass(d)
	w.Must((&Controller{Env: w.Env, Recovery: recovery}).Sync(t.Context()))
	return w.Exists(node) && node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" && node.Annotations[karpv1.DoNotRepairAnnotationKey] == "true"
}

func TestOnlyOwnVetoesAreRemoved(t *testing.T) {
	for _, theirs := range []map[string]string{
		nil,
		{karpv1.DoNotDisruptAnnotationKey: "false"},
		{"other": "x", karpv1.DoNotRepairAnnotationKey: "true"},
		{karpv1.DoNotDisruptAnnotationKey: "true", karpv1.DoNotRepairAnnotationKey: "true"},
	} {
		node := backendfake.Node("a", corev1.ConditionTrue)
		node.Annotations = maps.Clone(theirs)
		w := testenv.New(t, node)
		w.UserHold = "of an incident"
		if !vetoedAfter(t, w, 0, node) || !vetoedAfter(t, w, time.Minute, node) {
			t.Errorf("during the hold: %v", node.Annotations)
		}
		w.Restart()
		w.UserHold = ""
		vetoedAfter(t, w, time.Minute, node)
		if diff := cmp.Diff(theirs, node.Annotations, cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestOtherNodesAreNotTouched(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	node.Labels = nil
	w := testenv.New(t, node)
	w.UserHold = "of an incident"
	if vetoedAfter(t, w, 0, node) || len(node.Annotations) > 0 {
		t.Errorf("got %v", node.Annotations)
	}
}

func TestVetoesOutlastDoubtAndANodesRecovery(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionUnknown)
	w := testenv.New(t, node)
	w.Fake.Turn(func(k *backendfake.Knobs) { k.Hold = "it is stopped" })
	got := []bool{vetoedAfter(t, w, 0, node)}

	w.Restart()
	w.Fake.Turn(func(k *backendfake.Knobs) { k.Hold = "" })
	w.Fake.Fail(backendfake.ErrOutage, backendfake.List)
	got = append(got, vetoedAfter(t, w, time.Hour, node))

	w.Fake.Fail(nil, backendfake.List)
	got = append(got, vetoedAfter(t, w, time.Hour, node), vetoedAfter(t, w, recovery-time.Second, node), vetoedAfter(t, w, time.Second, node))
	if diff := cmp.Diff([]bool{true, true, true, true, false}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheNodesOfASilentHostAreVetoed(t *testing.T) {
	cutOff, other := backendfake.Node("a", corev1.ConditionUnknown), backendfake.Node("b", corev1.ConditionUnknown)
	claim := backendfake.Claim("a")
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	w := testenv.New(t, cutOff, other, claim)
	w.Fake.Put(backendfake.Running("a"))
	w.Fake.Put(backendfake.Running("b"))
	w.Fake.SetState("m-a", backend.Unknown)
	got := []bool{vetoedAfter(t, w, 0, cutOff), vetoedAfter(t, w, time.Hour, cutOff), vetoedAfter(t, w, 0, other)}
	if err := Guard(w.Client, platform.Set{w.Platform}).Delete(t.Context(), claim); err == nil {
		t.Error("core could delete the claim")
	}

	w.Fake.SetState("m-a", backend.Running)
	got = append(got, vetoedAfter(t, w, time.Minute, cutOff), vetoedAfter(t, w, recovery, cutOff))
	if diff := cmp.Diff([]bool{true, true, false, true, false}, got); diff != "" {
		t.Error(diff)
	}
}
