package machine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"

	"github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/provider"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// changeMachine edits the machine of backedUp, and lists the platform.
func changeMachine(w *testenv.World, change func(*backend.Machine)) {
	m, _ := w.Fake.Machine("m-a")
	change(&m)
	w.Fake.Put(m)
	w.Pass(time.Hour)
}

func replaceTags(m *backend.Machine) { m.TagsLost, m.Owner.Name, m.Build.ClassHash = true, "", "" }

// restartByName starts again with a back end whose machines have their claim's name.
func restartByName(w *testenv.World) {
	w.Platform = platform.New(byName{w.Fake}, w.Time,
		inventory.Options{Poll: w.Resync, IdlePoll: time.Minute, MaxBackoff: time.Minute, UserFreeze: func(context.Context) string { return "" }}, offerings.Options{})
}

func TestANodeWhoseLabelsWereReplacedIsStillItsMachines(t *testing.T) {
	w, claim, node := backedUp(t)
	node.Labels, claim.Status = nil, karpv1.NodeClaimStatus{}
	w.Must(w.Client.Create(t.Context(), node))
	w.Must(w.Client.Create(t.Context(), backendfake.Pod("train", node)))
	if _, busy := platform.InUse(w.DeleteMachine(t.Context(), w.Client, backendfake.Running("a").Owner, "")); !busy {
		t.Fatal("the machine was deleted under its pod")
	}
	create(t, w, claim)
	if settle(t, w, claim); claim.Status.ProviderID != node.Spec.ProviderID {
		t.Errorf("the restored claim has the ID %s", claim.Status.ProviderID)
	}
}

func TestAClaimWithItsStatusIsComparedWithTheMachineOfItsName(t *testing.T) {
	for workspace, suits := range map[string]bool{"mine": true, "another": false} {
		w, claim, node := backedUp(t)
		claim.Labels[kaito.LabelWorkspace], node.Labels[kaito.LabelWorkspace] = "mine", workspace
		w.Must(w.Client.Create(t.Context(), node))
		restartByName(w)
		create(t, w, claim)
		settle(t, w, claim)
		adopted, bound := backend.OwnerOf(claim).UID == "a", claim.Status.ProviderID == node.Spec.ProviderID
		if taken := lo.FromPtr(backend.LaunchFailure(claim)).Reason == "NameTaken"; adopted != suits || bound != suits || taken == suits {
			t.Errorf("%s: the claim has the ID %s and the annotations %v", workspace, claim.Status.ProviderID, claim.Annotations)
		}
	}
}

func TestAClaimDeletedBeforeAdoptionLeavesAnothersMachineAlone(t *testing.T) {
	for bits := range 8 {
		suits, marked, busy := bits&1 > 0, bits&2 > 0, bits&4 > 0
		w, claim, node := backedUp(t)
		if !marked {
			changeMachine(w, func(m *backend.Machine) { m.Owner.UID = "" })
		}
		claim.Labels[kaito.LabelWorkspace], node.Labels[kaito.LabelWorkspace] = "mine", lo.Ternary(suits, "mine", "another")
		w.Must(w.Client.Create(t.Context(), node))
		if busy {
			w.Must(w.Client.Create(t.Context(), backendfake.Pod("train", node)))
		}
		restartByName(w)
		claim.Status = karpv1.NodeClaimStatus{}
		create(t, w, claim)
		w.Must(w.Client.Delete(t.Context(), claim))
		for _, listed := range []bool{false, true} {
			if listed {
				w.Pass(time.Minute)
			}
			reconcileOnce(t, w, claim)
			_ = provider.New(w.Client, w, platform.Set{w.Platform}, nil).Delete(t.Context(), claim) // It may report the machine gone.
			if touched := loop.Registered(claim) || w.Fake.Calls(backendfake.Delete) > 0; touched != (listed && suits) {
				t.Errorf("%03b, listed: %t: drained or deleted: %t", bits, listed, touched)
			}
		}
	}
}

func TestCreateCorrectsTheLabelsOfARestoredClaim(t *testing.T) {
	w, claim, node := backedUp(t)
	claim.Status, claim.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyRegion] = karpv1.NodeClaimStatus{}, "before", "now"
	w.Must(w.Client.Create(t.Context(), node))
	w.Must(w.Client.Create(t.Context(), claim))
	created, err := provider.New(w.Client, w, platform.Set{w.Platform}, nil).Create(t.Context(), claim)
	w.Must(err)
	// Core registers the Node from its own copy in this pass, or from the stored claim in a later one.
	inThisPass := lifecycle.PopulateNodeClaimDetails(claim.DeepCopy(), created).Labels[corev1.LabelTopologyRegion]
	if w.Exists(claim); inThisPass != "now" || claim.Labels[corev1.LabelTopologyRegion] != "now" || created.Status.ProviderID != node.Spec.ProviderID {
		t.Errorf("core has %q, the stored claim has %v, and the ID is %s", inThisPass, claim.Labels, created.Status.ProviderID)
	}
}

func TestARestoredClaimFindsAMachineWhoseTagsWereReplaced(t *testing.T) {
	ownedBy := func(name string) []metav1.OwnerReference {
		return []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: name, UID: "a"}}
	}
	for name, tc := range map[string]struct {
		key, value string
		owners     []metav1.OwnerReference
		withStatus bool
		takes      bool
	}{
		"by its launch":                {key: v1alpha1.AnnotationLaunchMode, value: "a/pools", takes: true},
		"by an earlier restore":        {key: v1alpha1.AnnotationAdoptedFrom, value: "second/a", takes: true},
		"by its Node's owner":          {owners: ownedBy("a"), takes: true},
		"by its status":                {withStatus: true, takes: true},
		"not by another's launch":      {key: v1alpha1.AnnotationLaunchMode, value: "b/pools"},
		"not against its Node's owner": {owners: ownedBy("original"), withStatus: true},
	} {
		w, claim, node := backedUp(t)
		changeMachine(w, replaceTags)
		node.OwnerReferences = tc.owners
		w.Must(w.Client.Create(t.Context(), node))
		if tc.key != "" {
			claim.Annotations[tc.key] = tc.value
		}
		if !tc.withStatus {
			claim.Status = karpv1.NodeClaimStatus{}
		}
		create(t, w, claim)
		settle(t, w, claim)
		if took, launches := backend.OwnerOf(claim).UID == "a", w.Fake.Calls(backendfake.Launch); took != tc.takes || launches != lo.Ternary(took, 0, 1) {
			t.Errorf("%s: took the machine: %t, after %d launches", name, took, launches)
		}
	}
}

func TestOnlyOneClaimTakesAMachineWhoseTagsWereReplaced(t *testing.T) {
	for _, stored := range []bool{false, true} {
		w, first, node := backedUp(t)
		changeMachine(w, replaceTags)
		w.Must(w.Client.Create(t.Context(), node))
		second := first.DeepCopy()
		second.Name, second.UID = "copy", "copy"
		create(t, w, first)
		create(t, w, second)
		// The first claim has been given the machine, and either that is not stored yet, or the controller has restarted since.
		w.Must(w.Adopt(t.Context(), w.Client, first))
		if stored {
			first.Status.ProviderID = w.ProvisionalID("m-a")
			status := first.Status
			w.Must(w.Client.Update(t.Context(), first))
			first.Status = status
			w.Must(w.Client.Status().Update(t.Context(), first))
			w.Restart()
		}
		settle(t, w, second)
		settle(t, w, first)
		if w.MachineID(first) != "m-a" || w.MachineID(second) != "m-copy" {
			t.Errorf("stored: %t: the claims have %s and %s", stored, w.MachineID(first), w.MachineID(second))
		}
	}
}

func TestARestoredClaimWaitsForTheNodeOfAFailedMachine(t *testing.T) {
	w, claim, _ := backedUp(t)
	changeMachine(w, func(m *backend.Machine) { m.State, m.Failure = backend.Failed, errors.New("an update was canceled") })
	claim.Status = karpv1.NodeClaimStatus{}
	create(t, w, claim)
	if settle(t, w, claim); backend.LaunchFailure(claim) != nil {
		t.Fatalf("given up at once: %v", backend.LaunchFailure(claim))
	}
	w.Pass(10 * time.Minute)
	class := backendfake.Class()
	if reconcileOnce(t, w, claim); backend.LaunchFailure(claim) == nil || !w.Exists(class) || class.Status.FailedNodes != nil {
		t.Errorf("in the end the failure is %v, and the class has %+v", backend.LaunchFailure(claim), class.Status.FailedNodes)
	}
}

func TestACollisionDuringAHoldKeepsNoPodsWaiting(t *testing.T) {
	w, claim := launched(t, backendfake.Pool("pool"), backend.Creating, func(*karpv1.NodeClaim) {})
	changeMachine(w, func(m *backend.Machine) {
		m.State, m.Failure = backend.Failed, &backend.CollisionError{Message: "the network was busy"}
	})
	w.UserFreeze = "of an incident"
	c, class := &Controller{Env: w.Env, JoinTimeout: 10 * time.Minute}, backendfake.Class()
	for range 4 {
		w.Exists(claim)
		_, err := c.Reconcile(t.Context(), claim)
		w.Must(err)
	}
	if w.Exists(class); claim.DeletionTimestamp == nil || class.Status.FailedNodes != nil || w.Fake.Calls(backendfake.Delete) > 0 {
		t.Errorf("the claim has the failure %v, and the class has %+v", backend.LaunchFailure(claim), class.Status.FailedNodes)
	}
}
