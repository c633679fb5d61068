package provider

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/deletionfreeze"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// released returns the annotations that version 0.1 wrote on an object, in the situations that these tests set up. Never generate the file again.
func released(object string) map[string]string {
	var all map[string]map[string]string
	lo.Must0(json.Unmarshal(lo.Must(os.ReadFile("testdata/annotations-0.1.json")), &all))
	return all[object]
}

// expectAsReleased allows new annotations, and no other difference.
func expectAsReleased(t *testing.T, object string, got map[string]string) {
	t.Helper()
	if want := released(object); len(want) == 0 || !maps.Equal(lo.PickByKeys(got, lo.Keys(want)), want) {
		t.Errorf("a %s has %q, and had %q", object, got, want)
	}
}

func setMaxPods(t *testing.T, w *testenv.World, maxPods int32) {
	class := backendfake.Class()
	w.Exists(class)
	class.Generation++
	class.Spec.MaxPods, class.Spec.OSDisk = &maxPods, &v1alpha1.OSDisk{Type: "Managed"}
	w.Must(w.Client.Update(t.Context(), class))
}

func TestClaimsAreAnnotatedAsByTheFirstRelease(t *testing.T) {
	for object, tc := range map[string]struct {
		refusal error
		reason  string
	}{
		"launched claim": {},
		"refused claim":  {&backend.ConfigError{Cause: backend.Cause{Reason: "PolicyDenied", Detail: "a policy says: no"}}, "PolicyDenied"},
		"sold-out claim": {&backend.CapacityError{Cause: backend.Cause{Reason: "SoldOut", Detail: "there is none"}, For: time.Hour}, "SoldOut"},
	} {
		w, claim := listed(t), backendfake.Claim("a")
		setMaxPods(t, w, 50)
		w.Fake.Fail(tc.refusal, backendfake.Launch)
		created, err := provider(w).Create(t.Context(), claim)
		w.Must(err)
		expectAsReleased(t, object, created.Annotations)

		claim.Annotations = released(object)
		if got := lo.FromPtr(backend.LaunchFailure(claim)); got.Reason != tc.reason {
			t.Errorf("a %s has the failure %+v, want %q", object, got, tc.reason)
		}
	}

	claim := backendfake.Claim("a")
	claim.Annotations = released("tagged claim")
	keys := launch.AppliedTags(claim)
	if !slices.Equal(keys, []string{"cost-centre", "team"}) {
		t.Errorf("got the applied tags %q", keys)
	}
	launch.SetAppliedTags(claim, keys)
	expectAsReleased(t, "tagged claim", claim.Annotations)
}

func TestAClaimOfTheFirstReleaseDriftsOnlyWithItsClass(t *testing.T) {
	w, claim := running(t)
	claim.Annotations = released("launched claim")
	m := backendfake.Running("a")
	m.Build.ClassHash = platform.LaunchedClassHash(claim)
	w.Fake.Put(m)
	w.Pass(time.Minute)
	for maxPods, want := range map[int32]string{50: "", 60: "maxPods: 50 -> 60"} {
		setMaxPods(t, w, maxPods)
		if drift, err := w.Drift(t.Context(), w.Client, claim); drift.Detail != want || err != nil {
			t.Errorf("with %d pods: got %+v and %v, want %q", maxPods, drift, err, want)
		}
	}
}

func TestWhatTheFirstReleaseDidToANodeIsUndone(t *testing.T) {
	cordoned := backendfake.Node("a", corev1.ConditionTrue)
	nodes.Cordon(cordoned, "XIDError")
	expectAsReleased(t, "cordoned node", cordoned.Annotations)
	cordoned.Annotations = released("cordoned node")
	if nodes.Uncordon(cordoned); cordoned.Spec.Unschedulable {
		t.Error("the cordon stays")
	}

	held := backendfake.Node("a", corev1.ConditionTrue)
	held.Annotations = released("held node")
	w := listed(t, held)
	w.Must((&deletionfreeze.Controller{Env: w.Env}).Sync(t.Context()))
	if users := map[string]string{karpv1.DoNotDisruptAnnotationKey: "false"}; !w.Exists(held) || !maps.Equal(held.Annotations, users) {
		t.Errorf("after the hold the Node has %q, want the user's %q", held.Annotations, users)
	}
}
