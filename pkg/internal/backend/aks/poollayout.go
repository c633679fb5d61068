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

// poolLayout is where a machine lives: in an agent pool of its own, or in a pool that many share.
// The mode only picks the home of new machines. All homes are served in either mode.
//
// Both kinds speak of a machine as a pool of one. Their errors are those of backend.Machines.
type poolLayout interface {
	// pool returns the agent pool that holds the machine in this layout.
	pool(id backend.MachineID) backend.Group
	// create fails if the name is taken in this home.
	create(ctx context.Context, id backend.MachineID, body acs.AgentPool, req backend.Request) (*acs.AgentPool, error)
	read(ctx context.Context, id backend.MachineID) (backend.Machine, error)
	// get is read, and also tells when the machine is Lost.
	get(ctx context.Context, id backend.MachineID) (backend.Machine, error)
	remove(ctx context.Context, id backend.MachineID) error
	retag(ctx context.Context, id backend.MachineID, edit func(tags map[string]*string)) error
}

// homesOf returns the homes in which a machine may be.
func (b *Backend) homesOf(ctx context.Context, id backend.MachineID) ([]poolLayout, error) {
	if !isHashed(id) {
		return []poolLayout{b.own}, nil
	}
	if known := b.directory.homes(id); len(known) > 0 {
		return known, nil
	}
	// Only the list of pools tells which shared ones exist.
	if b.poolsListed.Load() == nil {
		if _, err := b.listPools(ctx); err != nil {
			return nil, err
		}
	}
	return append([]poolLayout{b.own}, lo.FilterMap(b.shared, func(p *sharedPool, _ int) (poolLayout, bool) { return p, p.exists() })...), nil
}

// intended returns the home that assign will, or nil if that is still open.
func (b *Backend) intended(id backend.MachineID, mode catalog.Mode) poolLayout {
	if mode == catalog.ModePools {
		return b.own
	}
	known, _ := lo.Find(b.directory.homes(id), func(h poolLayout) bool { return h != b.own })
	return known
}

// assign returns the home for a launch.
func (b *Backend) assign(id backend.MachineID, mode catalog.Mode) poolLayout {
	if mode == catalog.ModeMachines {
		return b.directory.assign(id, b.shared)
	}
	b.directory.note(id, b.own)
	return b.own
}

// mayBeUnlisted reports whether an earlier leader may have made a machine for the claim that no list has shown yet.
func (b *Backend) mayBeUnlisted(claim *karpv1.NodeClaim) bool {
	leading := lo.FromPtrOr(b.leading.Load(), time.Now())
	_, listed := b.fleet.last()
	return !lo.FromPtr(claim).CreationTimestamp.After(leading) && listed.Sub(leading) < listLag
}
