package aks

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestMachineName(t *testing.T) {
	b := new(Backend)
	// If this name changed, an upgraded controller would lose track of every running machine.
	equal(t, "name", b.LaunchID(backend.Owner{UID: "abc"}), "jxj4bnp4pahh")
	valid := regexp.MustCompile(`^[a-z][a-z0-9]{0,11}$`)
	for _, uid := range []types.UID{"", "0a0a0a0a-0000-4000-8000-00000000000a", types.UID(strings.Repeat("Ü", 300))} {
		if name := b.LaunchID(backend.Owner{UID: uid}); !valid.MatchString(string(name)) {
			t.Errorf("%q is no pool name", name)
		}
	}
}

func TestOwnership(t *testing.T) {
	b := &Backend{cfg: Config{SubscriptionID: "sub", ResourceGroup: "Group", ClusterName: "prod"}}
	own := b.LaunchID(backend.Owner{UID: "uid"})
	for name, tc := range map[string]struct {
		pool string
		tags map[string]string
		want bool
	}{
		"marked":        {string(own), map[string]string{tagCluster: "sub/group/prod", tagClaimUID: "uid"}, true},
		"other case":    {string(own), map[string]string{"JOINER.dev_Cluster": "SUB/Group/PROD", "Joiner.Dev_NodeClaim-UID": "uid"}, true},
		"copied tags":   {"copy", map[string]string{tagCluster: "sub/group/prod", tagClaimUID: "uid"}, false},
		"other cluster": {string(own), map[string]string{tagCluster: "sub/group/prod2", tagClaimUID: "uid"}, false},
		"no cluster":    {string(own), map[string]string{tagClaimUID: "uid"}, false},
		"no claim":      {string(b.LaunchID(backend.Owner{UID: ""})), map[string]string{tagCluster: "sub/group/prod"}, false},
		"name alone":    {string(own), nil, false},
	} {
		_, ours := b.ownerOf(backend.MachineID(tc.pool), lo.MapValues(tc.tags, func(v, _ string) *string { return &v }))
		equal(t, name, ours, tc.want)
	}
}

func TestMachineOf(t *testing.T) {
	b := &Backend{cfg: Config{SubscriptionID: "abc"}}
	const id = "azure:///subscriptions/abc/resourceGroups/mc_a_b/providers/Microsoft.Compute/virtualMachineScaleSets/aks-jxj4bnp4pahh-12345678-vmss/virtualMachines/17"
	const vm = "azure:///subscriptions/abc/resourceGroups/mc_a_b/providers/Microsoft.Compute/virtualMachines/aks-joiner0-jxj4bnp4pahh-12345678-vm"
	for providerID, want := range map[string]string{
		vm:                  "jxj4bnp4pahh",
		vm + "1":            "jxj4bnp4pahh",
		strings.ToUpper(vm): "jxj4bnp4pahh",
		strings.Replace(vm, "joiner0", "theirs", 1):      "",
		strings.Replace(vm, "jxj4bnp4pahh", "theirs", 1): "",
		vm + "/x":                             "",
		id:                                    "jxj4bnp4pahh",
		strings.ToUpper(id):                   "jxj4bnp4pahh",
		strings.Replace(id, "abc", "def", 1):  "",
		strings.Replace(id, "aks-", "my-", 1): "",
		strings.TrimPrefix(id, "azure://"):    "",
		strings.Replace(id, "jxj4bnp4pahh", "ws4be07c19a", 1): "",
		id + "/x": "",
		"azure:///subscriptions/abc/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/vm": "",
		"": "",
	} {
		if got, ok := b.MachineOf(providerID); ok && string(got) != want || ok != (want != "") {
			t.Errorf("MachineOf(%q) = %q, %t; want %q", providerID, got, ok, want)
		}
	}
}

func TestLaunchWhoseAnswerWasLost(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		r.route(r.put(), func(w http.ResponseWriter, req *http.Request) {
			r.sim.ServeHTTP(httptest.NewRecorder(), req)
			w.WriteHeader(http.StatusGatewayTimeout)
		})
		r.wantError("Launch", errOf(r.Launch(t.Context(), r.plain("a"))), "passing")
		r.unroute()

		// If the machine cannot be read, a refused create does not prove that an earlier attempt created nothing.
		r.route(r.put(), reply(http.StatusBadRequest, aksError("ErrCode_InsufficientVCPUQuota", "")))
		r.route(lo.Ternary(mode == catalog.ModeMachines, getMachine, getPool), reply(http.StatusServiceUnavailable, ""))
		r.wantError("Launch", errOf(r.Launch(t.Context(), r.plain("a"))), "passing")
		r.unroute()

		equal(t, "size", r.launch(r.request("a", t4, zone2, spot)).Size, d4)
		equal(t, "creates", r.sim.Calls().Creates, 1)
	})
}

func TestGetBeforeAnyOtherRead(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		m := r.run(r.plain("a"))
		r.restart()
		equal(t, "machine", r.get(m.ID), m)
	})
}

var doubtfulAnswers = map[string]http.HandlerFunc{
	"no cluster":          reply(http.StatusNotFound, armError("ResourceNotFound", "")),
	"no cluster, per AKS": reply(http.StatusNotFound, aksError("NotFound", "no such managed cluster")),
	"no group":            reply(http.StatusNotFound, armError("ResourceGroupNotFound", "")),
	"a proxy's 404":       reply(http.StatusNotFound, "Not Found"),
	"no role":             reply(http.StatusForbidden, armError("AuthorizationFailed", "")),
	"empty object":        reply(http.StatusOK, `{}`),
	"no body":             reply(http.StatusOK, ``),
	"cut off":             reply(http.StatusOK, `{"value": [`),
}

func TestDoubtIsNeverAbsence(t *testing.T) {
	t.Parallel()
	for name, answer := range doubtfulAnswers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			m := r.run(r.plain("a"))
			r.route(listVMs, answer)
			r.wantError("Get without the VMs", errOf(r.Get(t.Context(), m.ID)), "passing")
			for _, pattern := range []string{getPool, listPools, deletePool} {
				r.route(pattern, answer)
			}
			r.wantError("Get", errOf(r.Get(t.Context(), m.ID)), "passing")
			r.wantError("List", errOf(r.List(t.Context())), "passing")
			r.wantError("Delete", r.Delete(t.Context(), m), "passing")
		})
	}
	for _, page := range []string{`{"value": []}`, `{"value": [{"name": "jabc"}]}`} {
		r := newRig(t)
		r.route(listPools, reply(http.StatusOK, page))
		r.wantError("List of "+page, errOf(r.List(t.Context())), "passing")
	}
}

func TestListFollowsPages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fault("foreign", "name=a", "count=60") // These sort first, and fill a page.
	m := r.run(r.plain("a"))
	equal(t, "machines", r.list().Machines, []backend.Machine{m})
}

func TestNothingIsDisturbedWhileTheClusterIsBusy(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		for _, state := range []string{"Stopped", "Starting", "Upgrading"} {
			r := newRigIn(t, mode)
			m := r.run(r.plain("a"))
			id, writes := r.vm(m).ProviderID, r.sim.Calls().Writes
			r.fault("cluster", "state="+state)
			equal(t, "hold", r.list().DeletionFreeze, "the AKS cluster is "+state)
			r.wantError("Delete", r.Delete(t.Context(), m), "passing")
			r.wantError("Reboot", r.Reboot(t.Context(), m, id), "passing")
			equal(t, "writes", r.sim.Calls().Writes, writes)
			r.route(listVMs, reply(http.StatusOK, `{"value": []}`))
			r.edit(getMachine, func(m object) { properties(m)["status"] = object{"vmState": "Deleted"} })
			if got, _ := r.Get(t.Context(), m.ID); got.State == backend.Lost {
				t.Errorf("a machine is Lost while the cluster is %s", state)
			}
		}
	})
}

func TestDelete(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m := r.run(r.plain("a"))
	r.fault("delete-fails")
	r.list()
	reads := r.sim.Calls().Reads
	r.must(r.Delete(t.Context(), m))
	equal(t, "reads after a fresh list", r.sim.Calls().Reads, reads)
	equal(t, "state", r.get(m.ID).State, backend.Deleting)
	r.finish()
	if m = r.get(m.ID); m.State != backend.Failed || !strings.Contains(m.Failure.Error(), "InternalOperationError") {
		t.Errorf("after a failed delete: %s, %v", m.State, m.Failure)
	}

	r.sim.Clear()
	r.list()
	r.must(r.Delete(t.Context(), m))
	r.finish()
	r.wantError("Delete of a pool that has just gone", r.Delete(t.Context(), m), "not found")
}

func TestLostMachine(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		m := r.launch(r.request("a", d4, zone2, spot))
		equal(t, "state before the VM is listed", r.get(m.ID).State, backend.Creating)
		r.finish()
		r.fault("vanish", "node="+r.vm(m).NodeName)
		equal(t, "state", r.get(m.ID).State, backend.Lost)
		r.must(r.Delete(t.Context(), m))
		r.finish()
		equal(t, "machines", r.sim.Machines(), nil)
	})
}

func TestReboot(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		equal(t, "on offer by default", r.CanReboot(), false)
		m := r.run(r.plain("a"))
		before, writes := r.vm(m), r.sim.Calls().Writes
		system := backend.Machine{ID: azuresim.SystemPool}
		const refused = "config RebootRefused"
		r.wantError("another pool's VM", r.Reboot(t.Context(), m, r.vm(system).ProviderID), refused)
		r.wantError("another cluster's VM", r.Reboot(t.Context(), m, strings.Replace(before.ProviderID, "/mc_", "/other_", 1)), refused)
		r.wantError("a foreign pool", r.Reboot(t.Context(), system, r.vm(system).ProviderID), "foreign")
		equal(t, "writes", r.sim.Calls().Writes, writes)

		r.fault("forbidden", "only=writes")
		r.wantError("no role", r.Reboot(t.Context(), m, before.ProviderID), refused)
		r.sim.Clear()
		r.list()
		r.fault("outage")
		r.wantError("outage", r.Reboot(t.Context(), m, before.ProviderID), "passing")
		r.sim.Clear()

		r.must(r.Reboot(t.Context(), m, before.ProviderID))
		r.finish()
		if r.vm(m).BootID == before.BootID {
			t.Error("the VM did not restart")
		}
	})
}

func TestRetag(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		for _, capacityType := range []string{onDemand, spot} {
			r := newRigIn(t, mode)
			r.class.Spec.Tags = map[string]v1alpha1.TagValue{"Team": "ml", "old": "x", "kept": "y"}
			m := r.run(r.request("a", t4, zone2, capacityType))
			before := r.vm(m)
			r.fault("tag", "name="+string(m.ID), "key=owner", "value=finance")
			r.fault("new-image")
			r.fault("new-version", "version=1.34.9")

			r.must(r.Retag(t.Context(), m, map[string]string{"team": "infra", "new": ""}, []string{"OLD", "absent"}))
			r.finish()
			want := m
			want.Tags = lo.Assign(lo.OmitByKeys(m.Tags, []string{"Team", "old"}), map[string]string{"team": "infra", "new": "", "kept": "y", "owner": "finance"})
			equal(t, "machine", r.get(m.ID), want)
			equal(t, "node", r.vm(m), before)
		}
	})
}

func TestRetagBringsNothingBack(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		for name, tc := range map[string]struct {
			mishap func(*rig, backend.Machine)
			want   string
		}{
			"evicted":  {func(r *rig, m backend.Machine) { r.fault("evict", "node="+r.vm(m).NodeName); r.finish() }, "passing"},
			"deleting": {func(r *rig, m backend.Machine) { r.fault("remove-pool", "name="+string(m.ID)) }, "passing"},
			"deleted":  {func(r *rig, m backend.Machine) { r.fault("remove-pool", "name="+string(m.ID)); r.finish() }, "not found"},
			"deleted after the read": {func(r *rig, m backend.Machine) {
				r.route(r.put(), func(w http.ResponseWriter, req *http.Request) {
					if err := r.sim.Inject("remove-pool", map[string]string{"name": string(m.ID)}); err != nil {
						r.Error(err)
					}
					r.finish()
					r.sim.ServeHTTP(w, req)
				})
			}, "passing"},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := newRigIn(t, mode)
				m := r.run(r.request("a", d4, zone2, spot))
				tc.mishap(r, m)
				r.wantError("Retag", r.Retag(t.Context(), m, map[string]string{"team": "ml"}, nil), tc.want)
				r.finish()
				equal(t, "VMs, the system pool's included", len(r.sim.VMs()), 1)
			})
		}
	})
}

func TestRetagKeepsTheMark(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		m := r.run(r.plain("a"))
		r.wantError("remove", r.Retag(t.Context(), m, nil, []string{"Joiner.dev_cluster"}), "config TagReserved")
		r.wantError("set", r.Retag(t.Context(), m, map[string]string{tagClaimUID: "b"}, nil), "config TagReserved")
		equal(t, "machine", r.get(m.ID), m)

		r.fault("tag", "name="+string(m.ID), "key="+tagCluster, "value=another")
		if err := r.Delete(t.Context(), m); !errors.Is(err, backend.ErrForeign) || r.sim.Calls().Deletes > 0 {
			t.Errorf("Delete of a machine that has lost its mark = %v", err)
		}
	})
}

func TestEvictionNotice(t *testing.T) {
	t.Parallel()
	const preempt = "Preempt Scheduled: Thu, 01 Oct 2026 12:01:10 GMT. EventId: 1"
	deadline := time.Date(2026, 10, 1, 12, 1, 10, 0, time.UTC)
	one := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, message string) []corev1.NodeCondition {
		return []corev1.NodeCondition{{Type: "Ready", Status: "True"}, {Type: kind, Status: status, Message: message}}
	}
	r := newRig(t)
	m := r.run(r.request("a", d4, zone2, spot))
	r.fault("evict", "node="+r.vm(m).NodeName, "notice=10s")
	for name, tc := range map[string]struct {
		conditions []corev1.NodeCondition
		deadline   time.Time
		ok         bool
	}{
		"emulated":      {r.vm(m).Conditions, deadline, true},
		"preemption":    {one("PreemptionScheduled", "True", preempt), deadline, true},
		"general event": {one("VMEventScheduled", "True", preempt), deadline, true},
		"no time":       {conditions: one("PreemptionScheduled", "True", "Preempt Scheduled: soon"), ok: true},
		"over":          {conditions: one("PreemptionScheduled", "False", preempt)},
		"freeze":        {conditions: one("VMEventScheduled", "True", strings.Replace(preempt, "Preempt", "Freeze", 1))},
		"none":          {},
	} {
		got, ok := r.EvictionNotice(&corev1.Node{Status: corev1.NodeStatus{Conditions: tc.conditions}})
		if ok != tc.ok || !got.Equal(tc.deadline) {
			t.Errorf("%s: %v, %t; want %v, %t", name, got, ok, tc.deadline, tc.ok)
		}
	}
}
