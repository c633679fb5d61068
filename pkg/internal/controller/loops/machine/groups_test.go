package machine

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/garbagecollection"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/provider"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// group is a world whose platform has put the machines of three claims into one group, under IDs of its own choice.
type group struct {
	*testenv.World
	t      *testing.T
	claims []*karpv1.NodeClaim
	ids    []backend.MachineID
	nodes  []*corev1.Node
}

// newGroup returns just after a restart. The Nodes have joined, and no claim is bound yet.
func newGroup(t *testing.T) *group {
	g := &group{World: testenv.New(t), t: t, ids: []backend.MachineID{"fabric-1", "fabric-2", "fabric-3"}}
	g.Fake.Turn(func(k *backendfake.Knobs) { k.Group = "fabric" })
	g.Pass(0)
	for i, name := range []string{"a", "b", "c"} {
		claim, node := backendfake.Claim(name), backendfake.Node(name, corev1.ConditionTrue)
		create(t, g.World, claim)
		g.Fake.SetState(g.ids[i], backend.Running)
		node.Spec.ProviderID = backendfake.ProviderID(g.ids[i])
		g.Must(g.Client.Create(t.Context(), node))
		g.claims, g.nodes = append(g.claims, claim), append(g.nodes, node)
	}
	g.Restart()
	return g
}

func (g *group) bind() {
	for _, claim := range g.claims {
		settle(g.t, g.World, claim)
	}
}

func (g *group) removeClaim(i int) {
	g.claims[i].Finalizers = nil
	g.Must(g.Client.Update(g.t.Context(), g.claims[i]))
	g.Must(g.Client.Delete(g.t.Context(), g.claims[i]))
}

func (g *group) wantDeleting(want ...backend.MachineID) {
	g.t.Helper()
	for _, id := range g.ids {
		if m, _ := g.Fake.Machine(id); (m.State == backend.Deleting) != slices.Contains(want, id) {
			g.t.Fatalf("machine %s is %q, and only %v should be going", id, m.State, want)
		}
	}
}

func TestClaimsFindTheirMembersOfAGroupAfterARestart(t *testing.T) {
	g := newGroup(t)
	g.Pass(0)
	for i, claim := range g.claims {
		if m, _ := g.Machine(claim); m.ID != g.ids[i] || m.Group != "fabric" {
			t.Errorf("claim %s has machine %q of group %q", claim.Name, m.ID, m.Group)
		}
		if found := g.ClaimsOfNode(t.Context(), g.Client, g.nodes[i]); len(found) != 1 || found[0].Name != claim.Name {
			t.Errorf("the Node of claim %s leads to %d claims", claim.Name, len(found))
		}
	}
	g.bind()
	// A bound claim must not pass for a restored one while its machine is not listed yet.
	g.Restart()
	reconcileOnce(t, g.World, g.claims[0])
	g.bind()
	for i, claim := range g.claims {
		if claim.Status.ProviderID != g.nodes[i].Spec.ProviderID {
			t.Errorf("claim %s is bound to %s", claim.Name, claim.Status.ProviderID)
		}
	}
	if launches := g.Fake.Calls(backendfake.Launch); launches != len(g.claims) || len(g.Events) > 0 {
		t.Errorf("%d launches, and the events %v", launches, g.Events)
	}
}

func TestAnOldClaimLastsUntilItsMemberIsListed(t *testing.T) {
	g := newGroup(t)
	claim := g.claims[0]
	corecompat.RestartRegistrationTimeout(claim, time.Now().Add(-time.Hour))
	g.Must(g.Client.Status().Update(t.Context(), claim))
	g.Must(BindJoined(t.Context(), g.Client, g.Platform))
	g.Exists(claim)
	if age := time.Since(claim.StatusConditions().Get(karpv1.ConditionTypeRegistered).LastTransitionTime.Time); age >= time.Hour {
		t.Errorf("core would delete the claim, which has waited for %s", age)
	}
}

func TestAMemberIsDeletedAloneAndNeverUnderItsPods(t *testing.T) {
	g := newGroup(t)
	pod := backendfake.Pod("train", g.nodes[1])
	g.Must(g.Client.Create(t.Context(), pod))
	cloud := provider.New(g.Client, g, platform.Set{g.Platform}, nil)
	// Nothing is listed, so the first call does not know the machine's ID, nor its Node.
	for range 3 {
		g.Must(cloud.Delete(t.Context(), g.claims[1]))
	}
	g.wantDeleting()

	g.Must(g.Client.Delete(t.Context(), pod))
	g.Must(cloud.Delete(t.Context(), g.claims[1]))
	g.wantDeleting(g.ids[1])

	g.Fake.Remove(g.ids[1])
	g.Pass(2 * time.Minute)
	if err := cloud.Delete(t.Context(), g.claims[1]); !core.IsNodeClaimNotFoundError(err) {
		t.Errorf("once the machine is gone, Delete answers %v", err)
	}
	g.wantDeleting()
}

func TestOnlyMembersWithoutAClaimAreCollected(t *testing.T) {
	g := newGroup(t)
	g.bind()
	g.removeClaim(2)
	g.ids = append(g.ids, "fabric-unassigned")
	g.Fake.Put(backend.Machine{ID: g.ids[3], Group: "fabric", State: backend.Running})
	g.Restart()
	collector := &garbagecollection.Controller{Env: g.Env, Grace: time.Minute}
	for range 3 {
		g.Pass(time.Minute)
		g.Must(collector.Collect(t.Context()))
	}
	g.wantDeleting(g.ids[2], g.ids[3])
}

func TestAMemberThatIsGivenAClaimIsKnownOnce(t *testing.T) {
	w, m := testenv.New(t), backend.Machine{ID: "fabric-1", Group: "fabric", State: backend.Running}
	w.Fake.Put(m)
	w.Pass(0)
	m.Owner = backendfake.Running("a").Owner
	w.Fake.Put(m)
	if _, err := w.Launcher.Launch(t.Context(), backendfake.Class(), backendfake.Claim("a")); err != nil {
		t.Fatal(err)
	}
	if all, _ := w.Inventory.Machines(); len(all) != 1 || w.MachineID(backendfake.Claim("a")) != m.ID {
		t.Errorf("the machines are %+v", all)
	}
}

func TestARestoredClaimTakesItsMemberBack(t *testing.T) {
	g := newGroup(t)
	g.bind()
	g.removeClaim(1)
	restored := g.claims[1]
	restored.UID = "restored"
	create(t, g.World, restored)
	g.Restart()
	if settle(t, g.World, restored); g.MachineID(restored) != g.ids[1] || backend.OwnerOf(restored).UID != "b" || g.Fake.Calls(backendfake.Launch) != len(g.claims) {
		t.Errorf("the claim has machine %s and the annotations %v", g.MachineID(restored), restored.Annotations)
	}
}
