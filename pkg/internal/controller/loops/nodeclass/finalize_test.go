package nodeclass

import (
	"errors"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestADeletedClassWaitsForWhatCouldLeak(t *testing.T) {
	ofAnotherClass := backendfake.Claim("a")
	ofAnotherClass.Spec.NodeClassRef.Name = "another"
	launched := func(w *testenv.World) { w.Fake.Put(backendfake.Running("a")); w.Pass(time.Minute) }
	for name, tc := range map[string]struct {
		claims   []client.Object
		platform func(*testenv.World)
		stays    bool
		says     string
	}{
		"nothing":                   {platform: func(w *testenv.World) { w.Pass(time.Minute) }},
		"its own claim":             {[]client.Object{backendfake.Claim("a")}, launched, true, "NodeClaims a;"},
		"another class's claim":     {claims: []client.Object{ofAnotherClass}, platform: launched},
		"a machine without a claim": {nil, launched, true, "1 in all, such as m-a;"},
		"a platform not yet asked":  {platform: func(*testenv.World) {}, stays: true},
		"an outage, and a restart": {nil, func(w *testenv.World) {
			class := backendfake.Class()
			w.Exists(class)
			for _, in := range []backend.Inspection{{Location: "west"}, {}} {
				(&Controller{Env: w.Env}).report(t.Context(), class, in)
			}
			w.Must(w.Client.Status().Update(t.Context(), class))
			w.Fake.Fail(errors.New("outage"), backendfake.List)
			w.Pass(time.Minute)
		}, true, "no machine is left"},
		"a platform that has never answered": {platform: func(w *testenv.World) {
			w.Fake.Fail(errors.New("forbidden"), backendfake.List)
			w.Pass(time.Minute)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, class := testenv.New(t, tc.claims...), backendfake.Class()
			w.Exists(class)
			class.Finalizers = []string{v1alpha1.TerminationFinalizer}
			w.Must(errors.Join(w.Client.Update(t.Context(), class), w.Client.Delete(t.Context(), class)))
			tc.platform(w)

			w.Exists(class)
			_, err := (&Controller{Env: w.Env}).Reconcile(t.Context(), class)
			w.Must(err)
			if stays := w.Exists(class); stays != tc.stays {
				t.Fatalf("the class stays: %t, want %t", stays, tc.stays)
			}
			if got := class.StatusConditions().Get(v1alpha1.ConditionTerminating); tc.says != "" && (!got.IsTrue() || !strings.Contains(got.Message, tc.says)) {
				t.Errorf("got %+v, want True with %q", got, tc.says)
			}
		})
	}
}
