package aks

import (
	"net/http"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func (r *rig) listedVMs(m backend.Machine) int {
	listed, _ := lo.Find(r.list().Machines, func(other backend.Machine) bool { return other.ID == m.ID })
	equal(r.T, "listed machine", listed.ID, m.ID)
	return lo.FromPtrOr(listed.RunningVMs, 1)
}

func TestAFailedAllocationHasNoRunningVM(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		good := r.run(r.plain("good"))
		r.fault("sold-out", "size="+d4)
		failed := r.launch(r.plain("failed"))
		equal(t, "VMs during the launch", r.listedVMs(failed), 1)
		r.finish()
		r.restart()
		equal(t, "VMs of the failed machine", r.listedVMs(failed), 0)
		equal(t, "VMs in a direct read", r.get(failed.ID).RunningVMs, new(0))
		equal(t, "VMs of the good machine", r.listedVMs(good), 1)

		reads := r.count(lo.Ternary(mode == catalog.ModePools, listVMs, getMachine))
		r.list()
		equal(t, "further reads", reads(), 0)
	})
}

func TestRunningVMsOfAPool(t *testing.T) {
	t.Parallel()
	stopped := object{"code": "Stopped"}
	for name, tc := range map[string]struct {
		shown      object
		vmListDown bool
		want       int
	}{
		"scaled up":                    {shown: object{"count": 3}, want: 3},
		"scaled to zero":               {shown: object{"count": 0}, want: 0},
		"stopped":                      {shown: object{"powerState": stopped}, want: 0},
		"still stopping":               {shown: object{"powerState": stopped, "count": 0, "provisioningState": "Stopping"}, want: 1},
		"failed, and still running":    {shown: object{"provisioningState": "Failed"}, want: 1},
		"failed to scale up":           {shown: object{"provisioningState": "Failed", "count": 3}, want: 1},
		"failed, with its VMs unknown": {shown: object{"provisioningState": "Failed", "count": 0}, vmListDown: true, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRigIn(t, catalog.ModePools)
			m := r.run(r.plain("a"))
			r.edit(listPools, func(body object) {
				for _, pool := range body["value"].([]any) {
					if pool.(object)["name"] == string(m.ID) {
						pool.(object)["properties"] = lo.Assign(properties(pool), tc.shown)
					}
				}
			})
			if tc.vmListDown {
				r.route(listVMs, reply(http.StatusForbidden, ""))
			}
			equal(t, "VMs", r.listedVMs(m), tc.want)
		})
	}
}

func TestAStoppedClusterRunsNoVM(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		m := r.run(r.plain("a"))
		r.fault("cluster", "state=Stopped")
		r.refresh()
		equal(t, "VMs", r.listedVMs(m), 0)
	})
}
