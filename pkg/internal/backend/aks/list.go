package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	// poolListAge is how old the list of pools may get while shared pools change, and Joiner has no other.
	poolListAge = 2 * time.Minute
	// crowdedListGap is the time between lists while launches wait for the tokens that a list would take.
	crowdedListGap = 30 * time.Second
	// previewRetry is how long a refusal to read a shared pool stands.
	previewRetry = 5 * time.Minute
	// maxLaunches keeps a launch's wait for its token well within its timeout.
	maxLaunches = 20
)

// poolList is one look at the cluster's agent pools.
type poolList struct {
	started time.Time
	// machines are Joiner's own pools, and KAITO's.
	machines []backend.Machine
	// nodes counts those of all pools but the shared ones.
	nodes int
	// failedVMs has an entry for each failed pool among the machines.
	failedVMs map[backend.MachineID]vmCount
}

// ListGap implements backend.Pacer. Lists of shared pools get at most a third of the bucket that they share with launches.
func (b *Backend) ListGap() time.Duration {
	if !b.cfg.RateLimits {
		return 0
	}
	gap := 2 * time.Second * time.Duration(lo.SumBy(b.shared, func(p *sharedPool) int64 { return p.pages.Load() }))
	if b.api.limiter.crowded() {
		return max(gap, crowdedListGap)
	}
	return gap
}

// MaxLaunches implements backend.Pacer. A pool of its own has a bucket of its own.
func (b *Backend) MaxLaunches() int {
	return lo.Ternary(b.cfg.RateLimits && b.cfg.Mode == catalog.ModeMachines, maxLaunches, 0)
}

// ReadDeletionFreeze implements backend.Pacer.
func (b *Backend) ReadDeletionFreeze(ctx context.Context) (string, error) {
	c, err := b.cluster.within(ctx, fresh)
	return c.DeletionFreeze, err
}

// List implements backend.Machines. It takes note of KAITO's machines too, and leaves them out.
func (b *Backend) List(ctx context.Context) (backend.Listing, error) {
	c, err := b.cluster.refresh(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	started := time.Now()
	pools := b.poolsListed.Load()
	if pools == nil || time.Since(pools.started) > poolListAge || time.Since(lo.FromPtr(b.sharedWritten.Load())) > poolListAge || b.directory.inUse(b.own) {
		if pools, err = b.listPools(ctx); err != nil {
			return backend.Listing{}, err
		}
	}
	shared, nodes, err := b.listShared(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	machines := mergeSpares(slices.Concat(pools.machines, shared))

	live := sets.New(idsOf(machines)...)
	if b.cfg.Mode == catalog.ModeMachines {
		b.ledger.observe(nodeQuota(pools.nodes+nodes), started, live)
	}
	b.ledger.prune(live, started.Add(-listLag))
	b.operations.prune(live, started)
	if b.fleet.observe(machines, started) {
		b.usages.kick()
	}
	// Only drift needs the image, and that can wait for launches.
	if b.lacksImage(machines) && !b.api.limiter.crowded() {
		b.images.kick()
	}
	return backend.Listing{DeletionFreeze: c.DeletionFreeze, Machines: lo.Filter(machines, func(m backend.Machine, _ int) bool { return isHashed(m.ID) })}, nil
}

func (b *Backend) listPools(ctx context.Context) (*poolList, error) {
	// A zone's name has the region in it.
	if _, err := b.knownCluster(ctx); err != nil {
		return nil, err
	}
	list := &poolList{started: time.Now()}
	pools, err := collect(ctx, b.api.pools.NewListPager(b.cfg.ResourceGroup, b.cfg.ClusterName, nil),
		func(p acs.AgentPoolsClientListResponse) []*acs.AgentPool { return p.Value })
	switch {
	case err != nil:
		return nil, fmt.Errorf("listing agent pools, %w", err)
	case lo.EveryBy(pools, incomplete):
		return nil, errors.New("listing agent pools, the reply lacks even the system pool")
	case slices.ContainsFunc(pools, nameless):
		return nil, errors.New("listing agent pools, one lacks its name")
	}
	for _, pool := range pools {
		if incomplete(pool) {
			continue
		}
		if p, ok := lo.Find(b.shared, func(p *sharedPool) bool { return string(p.name) == *pool.Name }); ok && isShared(pool) {
			if !p.exists() {
				p.set(poolSeen)
			}
		} else {
			list.nodes += int(lo.FromPtr(pool.Properties.Count))
		}
	}
	if err := b.findUnlisted(ctx); err != nil {
		return nil, err
	}
	list.machines = b.machinesOf(ctx, b.own, pools)
	b.countFailedVMs(ctx, list)
	b.directory.observe(b.own, idsOf(readable(list.machines)), len(pools), list.started)
	b.ledger.noteCreated(list.machines, list.started)
	b.ledger.observe(b.poolQuota(len(pools)), list.started, sets.New(idsOf(list.machines)...))
	// Two back ends list, and the slower must not undo the quicker.
	if last := b.poolsListed.Load(); last == nil || last.started.Before(list.started) {
		b.poolsListed.CompareAndSwap(last, list)
	}
	return list, nil
}

// findUnlisted asks once for the shared pools that a list lacks, up to the first that is missing. They are
// a preview, which the GA list may leave out, and all of their machines would then pass for gone.
func (b *Backend) findUnlisted(ctx context.Context) error {
	for _, p := range b.shared {
		if p.is(poolUnknown) && time.Since(lo.FromPtr(b.previewRefused.Load())) > previewRetry {
			// Pools mode must go on working once the preview is withdrawn, or where it is not allowed.
			if err := p.look(ctx); hasStatus(err, http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound) {
				b.previewRefused.Store(new(time.Now()))
			} else if err != nil {
				return fmt.Errorf("reading agent pool %s, %w", p.name, err)
			}
		}
		if !p.exists() {
			break
		}
	}
	return nil
}

// listShared returns Joiner's machines in the shared pools, and the number of all that are there.
func (b *Backend) listShared(ctx context.Context) (machines []backend.Machine, total int, _ error) {
	for _, p := range b.shared {
		if started := time.Now(); !p.exists() {
			b.directory.observe(p, nil, 0, started)
			continue
		}
		found, n, err := p.list(ctx)
		// A pool is gone once two calls agree on it.
		if isMissing(err) && p.look(ctx) == nil && !p.exists() {
			p.pages.Store(0)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		machines, total = append(machines, found...), total+n
	}
	return machines, total, nil
}

// machinesOf reads the pools that are Joiner's.
func (b *Backend) machinesOf(ctx context.Context, h poolLayout, pools []*acs.AgentPool) []backend.Machine {
	return lo.FilterMap(pools, func(pool *acs.AgentPool, _ int) (backend.Machine, bool) {
		if incomplete(pool) {
			return b.unreadable(h, backend.MachineID(*pool.Name))
		}
		m, ours := b.machineOf(h, pool)
		return b.withFailure(ctx, m, pool), ours
	})
}

// unreadable stands in for a pool of which a list gives only the name, if that may be Joiner's.
// It is neither absent nor a reason to fail the list for all others.
func (b *Backend) unreadable(h poolLayout, id backend.MachineID) (backend.Machine, bool) {
	last, _ := b.fleet.last()
	m, known := lo.Find(last, func(m backend.Machine) bool { return m.ID == id })
	m.ID, m.Group, m.State, m.Failure = id, h.pool(id), backend.Unknown, fmt.Errorf("AKS lists %s without its properties", id)
	return m, known || isHashed(id)
}

// readable returns the machines whose mark a list has shown.
func readable(machines []backend.Machine) []backend.Machine {
	return lo.Reject(machines, func(m backend.Machine, _ int) bool { return m.State == backend.Unknown })
}

func idsOf(machines []backend.Machine) []backend.MachineID {
	return lo.Map(machines, func(m backend.Machine, _ int) backend.MachineID { return m.ID })
}
