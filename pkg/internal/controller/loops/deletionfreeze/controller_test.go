package deletionfreeze

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/provider"
	"github.com/joiner-dev/joiner/pkg/internal/controller/safeguards"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

const recovery = 10 * time.Minute

// vetoedAfter makes a pass after some time, reads the Node again, and reports whether core's state has both vetoes on it.
func vetoedAfter(t *testing.T, w *testenv.World, d time.Duration, node *corev1.Node) bool {
	t.Helper()
	w.Pass(d)
	w.Must((&Controller{Env: w.Env, Recovery: recovery}).Sync(t.Context()))
	ctx, guarded := options.ToContext(t.Context(), &options.Options{}), safeguards.Guard(w.Client, w.Clock, platform.Set{w.Platform})
	cluster := state.NewCluster(w.Clock, guarded, provider.New(w.Client, w, platform.Set{w.Platform}, nil))
	_, err := informer.NewNodeController(guarded, cluster).Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(node)})
	w.Must(err)
	seen := cluster.DeepCopyNodes()[0].Annotations()
	return w.Exists(node) && seen[disrupt] == "true" && seen[repair] == "true"
}

const disrupt, repair = karpv1.DoNotDisruptAnnotationKey, karpv1.DoNotRepairAnnotationKey

func TestAHoldsEndKeepsTheUsersAnnotations(t *testing.T) {
	type annotations = map[string]string
	both := annotations{disrupt: "true", repair: "true"}
	for name, tc := range map[string]struct{ before, during, want annotations }{
		"none":                {},
		"set before":          {before: both, want: both},
		"false before":        {before: annotations{disrupt: "false", "other": "x"}, want: annotations{disrupt: "false", "other": "x"}},
		"set during":          {during: both, want: both},
		"one set during":      {during: annotations{disrupt: "true"}, want: annotations{disrupt: "true"}},
		"set to true during":  {before: annotations{repair: "false"}, during: both, want: both},
		"set to false during": {before: both, during: annotations{repair: "false"}, want: annotations{disrupt: "true", repair: "false"}},

		"held by the first release": {before: firstRelease(`{"` + disrupt + `":"","` + repair + `":""}`)},
		"held by the first release over the user's": {
			before: firstRelease(`{"` + disrupt + `":"false"}`), want: annotations{disrupt: "false", repair: "true"},
		},
		"held by the first release, and set after the upgrade": {
			before: firstRelease(`{"` + disrupt + `":"","` + repair + `":""}`), during: annotations{disrupt: "true"}, want: annotations{disrupt: "true"},
		},
	} {
		node := backendfake.Node("a", corev1.ConditionTrue)
		node.Annotations = maps.Clone(tc.before)
		w := testenv.New(t, node)
		w.UserFreeze = "of an incident"
		first := vetoedAfter(t, w, 0, node)
		node.Annotations = lo.Assign(node.Annotations, tc.during)
		w.Must(w.Client.Update(t.Context(), node))
		if !first || !vetoedAfter(t, w, time.Minute, node) {
			t.Errorf("%s: core may disrupt the node during the hold: %v", name, node.Annotations)
		}
		w.Restart()
		w.UserFreeze = ""
		vetoedAfter(t, w, time.Minute, node)
		if diff := cmp.Diff(tc.want, node.Annotations, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

// firstRelease returns the annotations of a Node that version 0.1 has put on hold.
func firstRelease(record string) map[string]string {
	return map[string]string{disrupt: "true", repair: "true", v1alpha1.AnnotationHeld: record}
}

func TestAHoldThatEndedDuringAnUpgradeIsReleased(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	node.Annotations = firstRelease(`{"` + disrupt + `":"","` + repair + `":""}`)
	node.Annotations[repair] = "false" // The user has changed it since.
	vetoedAfter(t, testenv.New(t, node), 0, node)
	if diff := cmp.Diff(map[string]string{repair: "false"}, node.Annotations); diff != "" {
		t.Error(diff)
	}
}

func TestOtherNodesAreNotTouched(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	node.Labels = nil
	w := testenv.New(t, node)
	w.UserFreeze = "of an incident"
	if vetoedAfter(t, w, 0, node) || len(node.Annotations) > 0 {
		t.Errorf("got %v", node.Annotations)
	}
}

func TestVetoesOutlastDoubtAndANodesRecovery(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionUnknown)
	w := testenv.New(t, node)
	w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "it is stopped" })
	got := []bool{vetoedAfter(t, w, 0, node)}

	w.Restart()
	w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "" })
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
	if err := safeguards.Guard(w.Client, w.Clock, platform.Set{w.Platform}).Delete(t.Context(), claim); err == nil {
		t.Error("core could delete the claim")
	}

	w.Fake.SetState("m-a", backend.Running)
	got = append(got, vetoedAfter(t, w, time.Minute, cutOff), vetoedAfter(t, w, recovery, cutOff))
	if diff := cmp.Diff([]bool{true, true, false, true, false}, got); diff != "" {
		t.Error(diff)
	}
}

type unreadable struct{ client.Reader }

func (unreadable) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return errors.New("forbidden")
}

func TestReadUserFreeze(t *testing.T) {
	annotated := func(key, value string) client.Reader {
		return testenv.Client(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "joiner", Annotations: map[string]string{key: value}}})
	}
	for name, tc := range map[string]struct {
		reader client.Reader
		want   string
	}{
		"no annotation": {annotated("other", "true"), ""},
		"false":         {annotated(v1alpha1.AnnotationHold, "false"), ""},
		"no namespace":  {testenv.Client(), ""},
		"a reason":      {annotated(v1alpha1.AnnotationHold, "incident 7"), `joiner.dev/hold="incident 7"`},
		"empty":         {annotated(v1alpha1.AnnotationHold, ""), `joiner.dev/hold=""`},
		"doubt":         {unreadable{}, "cannot be read"},
	} {
		if got := ReadUserFreeze(tc.reader, "joiner")(t.Context()); !strings.HasSuffix(got, tc.want) || (got == "") != (tc.want == "") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
