package metrics

import (
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

var (
	orphanedMachines = gauge("joiner_orphaned_machines", "Machines that exist and have no NodeClaim.", "backend")
	failedMachines   = gauge("joiner_failed_machines",
		"Machines that still exist though their launch was given up, or the platform calls them failed.", "backend")
	holdActive = gauge("joiner_hold_active",
		"1 while a hold keeps machines from being deleted or rebooted, and 0 otherwise. The source is user or platform.", "backend", "source")
	deferredRepairs = gauge("joiner_deferred_repairs",
		"Faulty nodes whose repair is due and cannot start, by what it waits for.", "backend", "waits_for")
	unservedTotal = gauge("joiner_unserved_machines",
		"NodeClaims, and Nodes without one, that the controller cannot look after, as when their back end is switched off.", "backend")
)

// repairWaits each have a series even at zero, so that a dashboard can tell "no deferred repairs" from "no data".
var repairWaits = []nodes.RepairWait{
	nodes.WaitDoNotDisrupt, nodes.WaitDoNotRepair, nodes.WaitHold, nodes.WaitBudget, nodes.WaitTooManyUnhealthy, nodes.WaitReplacement,
}

// collectAttention reports what costs money, or leaves a node broken, until someone acts.
func collectAttention(out sink, backend string, priced cost.MachineList, claims []karpv1.NodeClaim) {
	out.flag(holdActive, priced.UserFreeze != "", backend, "user")
	out.flag(holdActive, priced.PlatformFreeze != "", backend, "platform")
	if !priced.Estimated {
		out.set(orphanedMachines, float64(lo.CountBy(priced.Machines, func(m cost.Machine) bool { return m.Orphan })), backend)
		out.set(failedMachines, float64(lo.CountBy(priced.Machines, func(m cost.Machine) bool { return m.Failure != "" && !m.Orphan })), backend)
	}
	deferred := lo.SliceToMap(repairWaits, func(wait nodes.RepairWait) (nodes.RepairWait, float64) { return wait, 0 })
	for i := range claims {
		if repair, ok := nodes.DeferredRepair(&claims[i]); ok {
			deferred[repair.WaitsFor]++
		}
	}
	for wait, n := range deferred {
		out.set(deferredRepairs, n, backend, string(wait))
	}
}
