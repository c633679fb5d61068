package aks

import (
	"context"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// poolLayout is a place for machines: either ownPools, where each has its own agent pool, or one sharedPool. The
// mode picks the layout only for new machines, so Joiner manages the machines of all layouts in either mode.
//
// Both implementations describe a machine as an agent pool of one node, and return the errors that backend.Machines documents.
type poolLayout interface {
	// pool returns the agent pool that holds the machine in this layout.
	pool(id backend.MachineID) backend.Group
	// create fails if this layout already has a machine of that name.
	create(ctx context.Context, id backend.MachineID, body acs.AgentPool, req backend.Request) (*acs.AgentPool, error)
	read(ctx context.Context, id backend.MachineID) (backend.Machine, error)
	// get is like read, but also checks that the VM exists, and reports the machine as Lost if not.
	get(ctx context.Context, id backend.MachineID) (backend.Machine, error)
	remove(ctx context.Context, id backend.MachineID) error
	retag(ctx context.Context, id backend.MachineID, edit func(tags map[string]*string)) error
}

// candidateLayouts returns the layouts that may hold the machine: its known locations, or else every layout that exists.
func (b *Backend) candidateLayouts(ctx context.Context, id backend.MachineID) ([]poolLayout, error) {
	if !isHashed(id) {
		return []poolLayout{b.own}, nil
	}
	if known := b.locations.layouts(id); len(known) > 0 {
		return known, nil
	}
	// List the agent pools at least once, to learn which shared pools exist.
	if b.poolsListed.Load() == nil {
		if _, err := b.listPools(ctx); err != nil {
			return nil, err
		}
	}
	return append([]poolLayout{b.own}, lo.FilterMap(b.shared, func(p *sharedPool, _ int) (poolLayout, bool) { return p, p.exists() })...), nil
}

// intendedLayout returns the layout that assign would return, or nil if assign has yet to pick a shared pool.
func (b *Backend) intendedLayout(id backend.MachineID, mode catalog.Mode) poolLayout {
	if mode == catalog.ModePools {
		return b.own
	}
	known, _ := lo.Find(b.locations.layouts(id), func(layout poolLayout) bool { return layout != b.own })
	return known
}

// assign picks the layout for a launch, and records the machine's location.
func (b *Backend) assign(id backend.MachineID, mode catalog.Mode) poolLayout {
	if mode == catalog.ModeMachines {
		return b.locations.assign(id, b.shared)
	}
	b.locations.note(id, b.own)
	return b.own
}

// mayBeUnlisted reports whether an earlier leader may have made a machine for the claim that no list has shown yet.
func (b *Backend) mayBeUnlisted(claim *karpv1.NodeClaim) bool {
	startedAt := lo.FromPtrOr(b.startedAt.Load(), time.Now())
	_, listed := b.machineCache.last()
	return !lo.FromPtr(claim).CreationTimestamp.After(startedAt) && listed.Sub(startedAt) < listLag
}
