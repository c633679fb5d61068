package aks

import (
	"net/http"
	"testing"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func otherMode(mode catalog.Mode) catalog.Mode {
	return lo.Ternary(mode == catalog.ModePools, catalog.ModeMachines, catalog.ModePools)
}

// switched launches a machine in the given mode, and then restarts the back end in the other mode.
func switched(t *testing.T, from catalog.Mode) (*rig, backend.Machine) {
	t.Helper()
	r := newRigIn(t, catalog.ModeMachines)
	r.switchTo(from)
	m := r.run(r.plain("old"))
	r.switchTo(otherMode(from))
	return r, m
}

func TestSwitchKeepsMachinesInService(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, from catalog.Mode) {
		r, old := switched(t, from)
		vm := r.vm(old)
		equal(t, "read before any list", r.get(old.ID), old)
		equal(t, "drift", r.drift(old), "")

		made := r.run(r.plain("new"))
		equal(t, "the new machine shares a pool", r.poolsOf(made)[0] == "joiner0", from == catalog.ModePools)
		equal(t, "listed", len(r.list().Machines), 2)

		r.must(r.Retag(t.Context(), old, map[string]string{"team": "ml"}, nil))
		r.finish()
		equal(t, "tag", r.get(old.ID).Tags["team"], "ml")
		equal(t, "VM", r.vm(old), vm)

		r.fault("new-image")
		equal(t, "drift", r.drift(old), "ImageDrifted node image: "+oldImage+" -> "+newImage)
		r.must(r.Reboot(t.Context(), old, vm.ProviderID))
		r.finish()
		r.must(r.Delete(t.Context(), old))
		r.finish()
		equal(t, "machines", r.list().Machines, []backend.Machine{made})
	})
}

func TestSwitchGivesNoClaimASecondMachine(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, from catalog.Mode) {
		r, old := switched(t, from)
		for _, pattern := range []string{listPools + "/" + string(old.ID), getMachine} {
			r.route(pattern, reply(http.StatusBadGateway, ""))
		}
		r.wantError("Launch while the old home cannot be read", errOf(r.Launch(t.Context(), r.plain("old"))), "passing")
		r.unroute()
		equal(t, "machine", r.launch(r.plain("old")), old)
		equal(t, "creates", r.sim.Calls().Creates, 1)
	})
}

func TestNewClaimCostsOneCall(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		r.startedAt.Store(new(time.Now().Add(-time.Second)))
		req := r.plain("a")
		req.Claim = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()}}
		before := r.sim.Calls()
		r.launch(req)
		equal(t, "reads and writes", []int{r.sim.Calls().Reads - before.Reads, r.sim.Calls().Writes - before.Writes}, []int{0, 1})
	})
}

// A NodeClaim can get a machine in both modes only if it has no recorded mode, and a new leader missed a create in flight.
func TestDeleteRemovesAMachineFromBothLayouts(t *testing.T) {
	t.Parallel()
	r, old := switched(t, catalog.ModePools)
	r.route(listPools+"/"+string(old.ID), reply(http.StatusNotFound, aksError("NotFound", "Could not find the agentpool")))
	r.run(r.plain("old"))
	r.unroute()
	equal(t, "pools", len(r.poolsOf(old)), 2)

	equal(t, "listed", len(r.list().Machines), 1)
	r.must(r.Delete(t.Context(), old))
	r.finish()
	equal(t, "machines", r.sim.Machines(), nil)
}
