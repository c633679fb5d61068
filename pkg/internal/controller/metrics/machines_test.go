package metrics

import (
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func TestCostFollowsTheMachines(t *testing.T) {
	failed, orphan := running("failed"), backendfake.Node("orphan", corev1.ConditionTrue)
	failed.Annotations[v1alpha1.AnnotationLaunchFailure] = "InitializationTimeout: no GPU"
	orphan.Labels[karpv1.NodePoolLabelKey], orphan.Labels[v1alpha1.LabelInstanceGPUCount] = "web", "1"
	w := testenv.New(t, failed, running("deleting"), running("queued"), orphan)
	for name, state := range map[string]backend.State{"failed": backend.Running, "deleting": backend.Deleting} {
		m := backendfake.Running(name)
		m.Size, m.CapacityType, m.State = "gpu", karpv1.CapacityTypeSpot, state
		w.Fake.Put(m)
	}
	w.Fake.Put(backendfake.Running("orphan"))
	w.UserFreeze = "an incident"
	w.Pass(0)

	c := collectorOf(w)
	expect(t, c, "joiner_fleet_hourly_cost_", map[string]float64{"dollars[fake spot gpu train]": 6, "dollars[fake on-demand small web]": 0.1})
	expect(t, c, "joiner_fleet_gpus", map[string]float64{"[fake spot t4 gpu train]": 4, "[fake on-demand  small web]": 1})
	expect(t, c, "joiner_orphaned_", map[string]float64{"machines[fake]": 1})
	expect(t, c, "joiner_failed_", map[string]float64{"machines[fake]": 1})
	expect(t, c, "joiner_hold_", map[string]float64{"active[fake user]": 1, "active[fake platform]": 0})

	w.UserFreeze = ""
	w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "the cluster is Upgrading" })
	w.Fake.Remove("m-failed")
	w.Pass(w.Resync)
	expect(t, c, "joiner_failed_", map[string]float64{"machines[fake]": 0})
	expect(t, c, "joiner_hold_", map[string]float64{"active[fake user]": 0, "active[fake platform]": 1})
}

func TestDeferredRepairsAreCountedByCause(t *testing.T) {
	waiting, started := running("waiting"), running("started")
	nodes.SetRepair(waiting, nodes.Repair{Fault: "XIDError", WaitsFor: nodes.WaitBudget})
	nodes.SetRepair(started, nodes.Repair{Fault: "XIDError"})
	got := scrape(t, collectorOf(testenv.New(t, waiting, started)), "joiner_deferred_")
	if got["repairs[fake Budget]"] != 1 || lo.Sum(lo.Values(got)) != 1 {
		t.Errorf("got %v, want one that waits for Budget", got)
	}
}

func TestMachinesOfABackEndThatIsOffAreStillBilled(t *testing.T) {
	c := collectorOf(testenv.New(t))
	c.Unserved = func() []cost.Unserved {
		return []cost.Unserved{
			{Backend: "libvirt", Billed: true, Machine: cost.Machine{NodeClaim: "a", NodePool: "lab", Size: "s", CapacityType: "reserved", Price: 2}},
			{Backend: "libvirt", Machine: cost.Machine{NodeClaim: "waiting", Price: 5}},
		}
	}
	expect(t, c, "joiner_unserved_", map[string]float64{"machines[fake]": 0, "machines[libvirt]": 2})
	expect(t, c, "joiner_fleet_hourly_cost_", map[string]float64{"dollars[libvirt reserved s lab]": 2})
}
