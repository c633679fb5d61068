package provider

import (
	"testing"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestInDoubtDriftStaysAsItWas(t *testing.T) {
	for name, doubt := range map[string]func(*testenv.World){
		"outage":       outage,
		"restart":      func(w *testenv.World) { outage(w); w.Restart() },
		"hold":         func(w *testenv.World) { w.UserFreeze = "of an incident" },
		"unlisted":     lag,
		"no class":     func(w *testenv.World) { w.Must(w.Client.Delete(t.Context(), backendfake.Class())) },
		"image unread": func(w *testenv.World) { w.Fake.Turn(func(k *backendfake.Knobs) { k.DriftErr = backendfake.ErrOutage }) },
	} {
		t.Run(name, func(t *testing.T) {
			w, claim := running(t)
			w.Fake.Turn(func(k *backendfake.Knobs) { k.Image = "new" })
			if got, err := provider(w).IsDrifted(t.Context(), claim); got != "ImageDrifted" || err != nil {
				t.Fatalf("without doubt: got %q and %v", got, err)
			}
			doubt(w)
			w.Pass(time.Minute)
			for before, want := range map[string]string{"": "", "SubnetDrifted": "SubnetDrifted", string(coredisruption.NodePoolDrifted): ""} {
				claim := claim.DeepCopy()
				if before != "" {
					claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, before, "")
				}
				if got, err := provider(w).IsDrifted(t.Context(), claim); string(got) != want || err != nil {
					t.Errorf("after %q: got %q and %v", before, got, err)
				}
			}
		})
	}
}

// Core looks for a claim's size only once the claim is an hour old.
func TestAGapInTheCatalogueDriftsNoNode(t *testing.T) {
	dropSize := func(in *backend.Inspection) { in.Sizes = in.Sizes[1:] }
	for name, tc := range map[string]struct {
		edit    func(*backend.Inspection)
		change  func(*testenv.World)
		fails   bool
		drifted string
	}{
		"dropped size":  {edit: dropSize},
		"dropped zone":  {edit: func(in *backend.Inspection) { in.Sizes[0].Offerings = in.Sizes[0].Offerings[2:] }},
		"no offerings":  {edit: func(in *backend.Inspection) { in.Sizes[0].Offerings = nil }},
		"unusable size": {edit: func(in *backend.Inspection) { in.Sizes[0].Unusable = "is restricted" }},
		"no sizes":      {edit: func(in *backend.Inspection) { in.Sizes = nil }, fails: true},
		"and an outage": {edit: dropSize, change: outage, fails: true},
		// This shows that the test reaches core's check.
		"and no machine": {edit: dropSize, change: func(w *testenv.World) { w.Fake.Remove("m-a") }, drifted: string(coredisruption.InstanceTypeNotFound)},
	} {
		t.Run(name, func(t *testing.T) {
			w, claim := running(t)
			w.Fake.EditCatalog(tc.edit)
			if tc.change != nil {
				tc.change(w)
			}
			w.Restart()
			w.Pass(2 * time.Hour)
			w.Exists(claim)
			_, err := coredisruption.NewController(w.Clock, w.Client, provider(w)).Reconcile(t.Context(), claim)
			w.Exists(claim)
			if got := lo.FromPtr(claim.StatusConditions().Get(karpv1.ConditionTypeDrifted)).Reason; got != tc.drifted || (err != nil) != tc.fails {
				t.Errorf("got the drift %q and the error %v", got, err)
			}
		})
	}
}
