package nodeclass

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

type recordingPinner struct {
	pinned bool
	owners []string
}

func (p *recordingPinner) DefaultsPinned(backend.NodeClass) bool { return p.pinned }

func (p *recordingPinner) PinDefaults(_ backend.NodeClass, running []backend.Machine) {
	p.pinned = true
	for _, m := range running {
		p.owners = append(p.owners, m.Owner.Name)
	}
}

func TestDefaultsArePinnedFromTheClassesOwnMachines(t *testing.T) {
	ofAnotherClass := backendfake.Claim("b")
	ofAnotherClass.Spec.NodeClassRef.Name = "another"
	w, pinner := testenv.New(t, backendfake.Claim("a"), ofAnotherClass), &recordingPinner{}
	w.Fake.Put(backendfake.Running("a"))
	w.Fake.Put(backendfake.Running("b"))
	pin := func() {
		w.Pass(time.Hour)
		w.Must((&Controller{Env: w.Env}).pinDefaults(t.Context(), pinner, backendfake.Class()))
	}

	w.Fake.Fail(errors.New("outage"), backendfake.List)
	if pin(); pinner.pinned {
		t.Error("the defaults were pinned while the machines could not be listed")
	}
	w.Fake.Fail(nil, backendfake.List)
	if pin(); !slices.Equal(pinner.owners, []string{"a"}) {
		t.Errorf("pinned from the machines of %v, want a", pinner.owners)
	}
}

func TestDefaultsArePinnedFromMachinesWhoseClaimsAreNotRestoredYet(t *testing.T) {
	ofAnotherClass := backendfake.Node("c", corev1.ConditionTrue)
	w, pinner := testenv.New(t, backendfake.Node("a", corev1.ConditionTrue)), &recordingPinner{}
	ofAnotherClass.Labels[karpv1.NodeClassLabelKey(w.ClassKind)] = "another"
	w.Must(w.Client.Create(t.Context(), ofAnotherClass))
	for _, name := range []string{"a", "b", "c"} {
		w.Fake.Put(backendfake.Running(name))
	}
	w.Pass(0)
	w.Must((&Controller{Env: w.Env}).pinDefaults(t.Context(), pinner, backendfake.Class()))
	if !slices.Equal(pinner.owners, []string{"a", "b"}) {
		t.Errorf("pinned from the machines of %v, want a and b", pinner.owners)
	}
}
