package aks

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// labelled returns a request with the NodeClaim UID label, which the controller adds to real launches.
func (r *rig) labelled(claim string) backend.Request {
	req := r.plain(claim)
	req.Labels = map[string]string{v1alpha1.LabelNodeClaimUID: claim}
	req.Claim = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: claim, UID: req.Owner.UID}}
	return req
}

func TestMachineWithReplacedTagsIsFoundMendedAndDeleted(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		mended, orphan := r.run(r.labelled("a")), r.run(r.labelled("b"))
		r.fault("replace-tags", "name="+string(mended.ID), "key=team", "value=ml")
		r.fault("replace-tags", "name="+string(orphan.ID))
		r.switchTo(mode)
		equal(t, "unmarked machines", lo.CountBy(r.list().Machines, func(m backend.Machine) bool { return m.TagsLost }), 2)
		equal(t, "owner", r.get(mended.ID).Owner, mended.Owner)

		r.must(r.Delete(t.Context(), r.get(orphan.ID)))
		r.must(any(r.Backend).(backend.OwnershipRestorer).RestoreOwnership(t.Context(), mended, mended.Owner, mended.Build.ClassHash))
		r.finish()
		mended.Tags["team"] = "ml"
		equal(t, "machines", r.list().Machines, []backend.Machine{mended})
	})
}

func TestACopyOfTheLabelsMakesNoPoolJoiners(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.KAITO()
	r.must(errOf(k.Launch(t.Context(), r.labelled("wsa"))))
	own := r.run(r.labelled("a"))
	r.fault("replace-tags", "name=wsa")
	r.fault("replace-tags", "name="+string(own.ID))
	r.edit(listPools, func(body object) {
		for _, pool := range body["value"].([]any) {
			if name, ok := map[any]string{"wsa": "wscopy", string(own.ID): "jaaaaaaaaaaa"}[pool.(object)["name"]]; ok {
				body["value"] = append(body["value"].([]any), object{"name": name, "properties": properties(pool)})
			}
		}
	})
	equal(t, "Joiner's", names(r.list()), []string{string(own.ID) + "/a"})
	equal(t, "KAITO's", names(lo.Must(k.List(t.Context()))), []string{"wsa/wsa"})
}

func TestAnUnreadablePoolBreaksNoList(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		good, bad := r.run(r.plain("a")), r.run(r.plain("b"))
		r.fault("foreign", "name=other")
		r.list()
		for _, pattern := range []string{listPools, listVMs} {
			r.edit(pattern, func(body object) {
				for _, pool := range body["value"].([]any) {
					if name := pool.(object)["name"]; name == string(bad.ID) || name == "other" {
						delete(pool.(object), "properties")
					}
				}
			})
		}
		states := lo.SliceToMap(r.list().Machines, func(m backend.Machine) (string, backend.State) { return m.Owner.Name, m.State })
		equal(t, "states", states, map[string]backend.State{good.Owner.Name: backend.Running, bad.Owner.Name: backend.Unknown})
	})
}

func TestAFailedPoolIsNeverWritten(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		for _, code := range []string{"UpgradeFailed", "SomethingElse", ""} {
			r := newRigIn(t, mode)
			m := r.run(r.plain("a"))
			r.edit(lo.Ternary(mode == catalog.ModePools, getPool, getMachine), func(body object) {
				properties(body)["provisioningState"], properties(body)["status"] = "Failed", object{"provisioningError": object{"code": code}}
			})
			writes := r.count(r.put())
			r.wantError("Retag after "+code, r.Retag(t.Context(), m, map[string]string{"team": "ml"}, nil), "passing")
			equal(t, "writes after "+code, writes(), 0)
			got := r.get(m.ID)
			equal(t, "it runs on after "+code, got.UpgradeFailed && got.State == backend.Running, code == "UpgradeFailed")
		}
	})
}

func TestACreateOnItsWayDuringASwitchMakesOneMachine(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, from catalog.Mode) {
		r := newRigIn(t, catalog.ModeMachines)
		r.switchTo(from)
		req := r.labelled("a")
		backend.Record(req.Claim, v1alpha1.AnnotationLaunchMode, string(from))
		r.fault("slow-accept", "delay=30s", "count=1")
		ctx, kill := context.WithCancel(t.Context())
		writes, old := r.sim.Calls().Writes, r.Backend
		killed := make(chan struct{})
		go func() {
			defer close(killed)
			_, _ = old.Launch(ctx, req) // The test cancels this launch before Azure replies.
		}()
		r.must(wait.PollUntilContextCancel(t.Context(), time.Millisecond, true, func(context.Context) (bool, error) { return r.sim.Calls().Writes > writes, nil }))
		kill()
		<-killed

		r.switchTo(otherMode(from))
		m := r.launch(req)
		r.finish()
		r.finish()
		equal(t, "machines", len(r.poolsOf(m)), 1)
	})
}

func TestAModeThatAKSRefusesIsLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	req := r.labelled("a")
	backend.Record(req.Claim, v1alpha1.AnnotationLaunchMode, string(catalog.ModeMachines))
	r.route("PUT "+azuresim.ClusterID+"/agentPools/joiner0", reply(http.StatusBadRequest, aksError("PreviewFeatureNotRegistered", "")))
	m := r.launch(req)
	equal(t, "pools", r.poolsOf(m), []string{string(m.ID)})
}

func TestASpareIsDeletedAndTheBoundMachineStays(t *testing.T) {
	t.Parallel()
	for _, keep := range []int{0, 1} {
		r, old := switched(t, catalog.ModePools)
		r.route(listPools+"/"+string(old.ID), reply(http.StatusNotFound, aksError("NotFound", "Could not find the agentpool")))
		r.run(r.plain("old"))
		r.unroute()
		m := r.list().Machines[0]
		if !m.HasSpare {
			t.Fatal("the spare is not reported")
		}
		ids := func() []string {
			return lo.FilterMap(r.sim.VMs(), func(vm azuresim.VM, _ int) (string, bool) {
				return vm.ProviderID, strings.Contains(vm.NodeName, string(m.ID))
			})
		}
		kept := ids()[keep]
		r.must(any(r.Backend).(backend.MultiMode).DeleteSpare(t.Context(), m, kept))
		meanwhile := r.list().Machines[0]
		equal(t, "meanwhile", []any{meanwhile.State, meanwhile.HasSpare}, []any{backend.Running, false})
		r.finish()
		equal(t, "VMs", ids(), []string{kept})
	}
}

func TestAShortageClosesOnlyThePlacementThatWasTried(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"AllocationFailed", "OverconstrainedAllocationRequest", "SkuNotAvailable"} {
		for _, tried := range []string{zone2, catalog.NoZone} {
			r := newRig(t)
			r.fault("sold-out", "size="+t4, "code="+code, "placement="+lo.Ternary(tried == catalog.NoZone, "regional", "zonal"))
			m, err := r.Launch(t.Context(), r.request("a", t4, tried, onDemand))
			if r.finish(); err == nil {
				err = r.get(m.ID).Failure
			}
			shortage, ok := errors.AsType[*backend.CapacityError](err)
			if !ok {
				t.Fatalf("%s: got %v", code, err)
			}
			for _, o := range r.size(t4).Offerings {
				if o.CapacityType == onDemand {
					equal(t, code+" in "+tried+" covers "+o.Zone, shortage.Scope.Covers(t4, &o), o.Anywhere == (tried == catalog.NoZone))
				}
			}
		}
	}
}

func TestARaceOnTheVirtualNetworkIsACollision(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fault("vnet-race")
	r.launch(r.plain("a"))
	failure := r.run(r.plain("b")).Failure
	if _, ok := errors.AsType[*backend.CollisionError](failure); !ok {
		t.Errorf("got %v", failure)
	}
}

func TestQuotaIsHeldUntilTheCreateEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fault("quota-lag")
	want := func(when string, used int64) {
		t.Helper()
		r.list()
		r.refresh()
		equal(t, when, r.Inspect(r.class).Quotas["standarddsv5family"].Used, used)
	}
	r.launch(r.plain("a"))
	want("while it is created", 4)
	r.finish()
	want("once it runs", 4)
	r.fault("sold-out", "size="+d4)
	failed := r.launch(r.plain("b"))
	want("while another is created", 8)
	r.finish()
	r.list()
	r.must(r.Delete(t.Context(), failed))
	r.finish()
	want("once that has failed and gone", 4)
}
