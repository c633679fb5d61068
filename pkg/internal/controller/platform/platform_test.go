package platform_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func TestProviderIDs(t *testing.T) {
	w, claim := testenv.New(t), backendfake.Claim("a")
	for id, want := range map[string]struct {
		machine     backend.MachineID
		provisional bool
	}{
		"joiner://fake/m-a":  {"m-a", true},
		"joiner://fake/m-b":  {"m-b", true},
		"fake://m-a":         {"m-a", false},
		"joiner://other/m-a": {},
		"":                   {},
	} {
		claim.Status.ProviderID = id
		if name, ok := w.MachineOf(id); ok != (want.machine != "") || ok && name != want.machine || w.IsProvisional(claim) != want.provisional {
			t.Errorf("%q: machine %q, %t; provisional: %t", id, name, ok, w.IsProvisional(claim))
		}
	}
}

func TestALabelAloneMakesNoNodeAMachines(t *testing.T) {
	other := backendfake.Node("b", corev1.ConditionTrue)
	other.Labels[v1alpha1.LabelNodeClaimUID] = "a"
	w := testenv.New(t, backendfake.Node("a", corev1.ConditionTrue), other)
	got, err := w.Nodes(t.Context(), w.Client, backendfake.Running("a").ID)
	if err != nil || nodes.Names(got) != "node-a" {
		t.Errorf("got %q and %v", nodes.Names(got), err)
	}
}

func TestASetServesOnlyItsKinds(t *testing.T) {
	set := platform.Set{testenv.New(t).Platform}
	for ref, want := range map[*karpv1.NodeClassReference]bool{
		backendfake.Claim("a").Spec.NodeClassRef:         true,
		{Group: "other.example", Kind: "AzureNodeClass"}: false,
		nil: false,
	} {
		if _, got := set.For(ref); got != want {
			t.Errorf("%v: got %t", ref, got)
		}
	}
}

func TestRebootNeedsOnePlatform(t *testing.T) {
	able, unable := testenv.New(t), testenv.New(t)
	able.Fake.Turn(func(k *backendfake.Knobs) { k.CanReboot = true })
	if alone, both := (platform.Set{unable.Platform}).CanReboot(), (platform.Set{able.Platform, unable.Platform}).CanReboot(); alone || !both {
		t.Errorf("alone: %t, with one that can: %t", alone, both)
	}
}

// unlabelled is a back end like KAITO's, after the labels of its Nodes were replaced.
type unlabelled struct{ *backendfake.Backend }

func (unlabelled) OwnsNode(*corev1.Node) bool { return false }

func TestANodeWithoutLabelsCountsOnlyIfItsMachineIsJoiners(t *testing.T) {
	w := testenv.New(t, backendfake.Node("a", corev1.ConditionTrue), backendfake.Node("b", corev1.ConditionTrue))
	w.Backend = unlabelled{w.Fake}
	w.Fake.Put(backendfake.Running("a"))
	w.Pass(0)
	for claim, want := range map[string]int{"a": 1, "b": 0} {
		if got, err := w.Nodes(t.Context(), w.Client, backendfake.Running(claim).ID); err != nil || len(got) != want {
			t.Errorf("%s: got %d nodes and %v", claim, len(got), err)
		}
	}
}
