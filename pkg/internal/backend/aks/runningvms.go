package aks

import (
	"context"
	"slices"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// Counting a failed pool's VMs only refines its reported cost, so these limits keep that from delaying lists and launches.
	countsPerList = 5
	countTimeout  = 3 * time.Second
	recountAfter  = 5 * time.Minute
)

// vmCount is the result of listing a failed pool's VMs.
type vmCount struct {
	// vms is nil while no list has succeeded.
	vms   *int
	tried time.Time
}

// runningVMs returns the value of backend.Machine.RunningVMs for a pool in the given state.
func (b *Backend) runningVMs(id backend.MachineID, state backend.State, p *acs.ManagedClusterAgentPoolProfileProperties) *int {
	count := int(lo.FromPtrOr(p.Count, 1))
	switch {
	case state.Changing():
		// The pool shows its target count, but its VM is billed until the change is complete.
		count = max(count, 1)
	case lo.FromPtr(lo.FromPtr(p.PowerState).Code) == acs.CodeStopped, b.cluster.get().value.Stopped:
		count = 0
	case state == backend.Failed && p.Count != nil:
		// A failed pool shows the count that was asked for, whether or not it got those VMs.
		count = lo.FromPtrOr(lo.FromPtr(b.poolsListed.Load()).failedVMs[id].vms, max(count, 1))
	}
	return unlessOne(count)
}

func unlessOne(count int) *int { return lo.Ternary(count == 1, nil, &count) }

// powerOf reports a shared pool's machine as stopped if it has no billed VM: the VM was deleted, or the create failed without one.
func powerOf(m *acs.MachineProperties) *acs.PowerState {
	if m.Status == nil {
		return nil
	}
	state, failed := lo.FromPtr(m.Status.VMState), stateOf(lo.FromPtr(m.ProvisioningState)) == backend.Failed
	if state == acs.VMStateDeleted || state == "" && failed {
		return &acs.PowerState{Code: new(acs.CodeStopped)}
	}
	return nil
}

// countFailedVMs counts the VMs of a few failed pools, least recently counted first, and corrects their RunningVMs in the list.
func (b *Backend) countFailedVMs(ctx context.Context, list *poolList) {
	before := lo.FromPtr(b.poolsListed.Load()).failedVMs
	list.failedVMs = map[backend.MachineID]vmCount{}
	var due []*backend.Machine
	for _, m := range lo.ToSlicePtr(list.machines) {
		if m.State != backend.Failed {
			continue
		}
		list.failedVMs[m.ID] = before[m.ID]
		// Skip a stopped pool: AKS would list its deallocated VMs, although they are not billed.
		stopped := lo.FromPtrOr(m.RunningVMs, 1) == 0 && lo.FromPtrOr(before[m.ID].vms, 1) != 0
		if !stopped && time.Since(before[m.ID].tried) > recountAfter {
			due = append(due, m)
		}
	}
	slices.SortStableFunc(due, func(x, y *backend.Machine) int { return before[x.ID].tried.Compare(before[y.ID].tried) })
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	for _, m := range lo.Slice(due, 0, countsPerList) {
		if ctx.Err() != nil || b.api.limiter.backlogged() {
			return
		}
		count := vmCount{vms: before[m.ID].vms, tried: time.Now()}
		if vms, err := b.own.countVMs(ctx, m.Group); err != nil {
			log.FromContext(ctx).V(1).Info("leaving the cost of a failed machine as it is", "machine", m.ID, "cause", err.Error())
		} else {
			count.vms, m.RunningVMs = &vms, unlessOne(vms)
		}
		list.failedVMs[m.ID] = count
	}
}
