package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// fresh is how old the cluster's state and a pool's mark may be when a machine is removed or restarted.
	fresh = 5 * time.Second
	// listLag is how long a new pool may be missing from the list.
	listLag = time.Minute
)

// Launch implements backend.Machines.
func (b *Backend) Launch(ctx context.Context, req backend.Request) (backend.Machine, error) {
	spec := specOf(req.Class)
	return b.launch(ctx, b.MachineName(req.Owner), req, spec.CapacityReservationGroupID != "", func(c cluster, s sku) acs.AgentPool {
		return b.newPool(resolve(spec, c), s, req)
	})
}

func (b *Backend) launch(ctx context.Context, name string, req backend.Request, reserved bool, body func(cluster, sku) acs.AgentPool) (backend.Machine, error) {
	s := b.sku(req.Size.Name)
	m, err := b.create(ctx, name, req.Offering.Draws, func(c cluster) acs.AgentPool { return body(c, s) })
	if err == nil {
		return m, nil
	}
	err = classify(err, attempt{sku: s, zone: req.Offering.Zone, capacityType: req.Offering.CapacityType, reserved: reserved})
	shortage, short := errors.AsType[*backend.CapacityError](err)
	_, refused := errors.AsType[*backend.ConfigError](err)
	if !short && !refused && !hasStatus(err, http.StatusPreconditionFailed, http.StatusConflict, http.StatusBadRequest) {
		return backend.Machine{}, err
	}
	if short && shortage.Scope.Draw.Quota != "" {
		b.usages.kick()
	}
	// The refusal may be about the claim's own pool, from an attempt whose answer was lost.
	switch m, _, getErr := b.read(ctx, name); {
	case getErr == nil:
		return m, nil
	case errors.Is(getErr, backend.ErrNotFound), isDenied(getErr):
		return backend.Machine{}, err
	default:
		return backend.Machine{}, getErr
	}
}

func (b *Backend) create(ctx context.Context, name string, draws []backend.Draw, body func(cluster) acs.AgentPool) (backend.Machine, error) {
	c, err := b.knownCluster(ctx)
	if err != nil {
		return backend.Machine{}, err
	}
	if err := b.ledger.reserve(name, draws); err != nil {
		return backend.Machine{}, err
	}
	images := b.images.get().value
	var resp *http.Response
	poller, err := b.api.pools.BeginCreateOrUpdate(policy.WithCaptureResponse(ctx, &resp), b.cfg.ResourceGroup, b.cfg.ClusterName, name,
		body(c), &acs.AgentPoolsClientBeginCreateOrUpdateOptions{IfNoneMatch: new("*")})
	b.ledger.settle(name, err == nil)
	if err != nil {
		return backend.Machine{}, fmt.Errorf("creating agent pool %s, %w", name, explain(err))
	}
	b.operations.remember(name, outcomeOf(poller))

	var pool acs.AgentPool
	if err := runtime.UnmarshalAsJSON(resp, &pool); err != nil {
		return backend.Machine{}, fmt.Errorf("reading new agent pool %s, %w", name, err)
	}
	m, ours := b.machineOf(&pool)
	if !ours {
		return backend.Machine{}, fmt.Errorf("new agent pool %s came back without its tags", name)
	}
	b.fleet.launched(m.Build, images[imageFamily(m.Build.Image)], c.version)
	return m, nil
}

// Get implements backend.Machines.
func (b *Backend) Get(ctx context.Context, name string) (backend.Machine, error) {
	m, pool, err := b.read(ctx, name)
	if err != nil || m.State != backend.Running || lo.FromPtr(lo.FromPtr(pool.Properties.PowerState).Code) == acs.CodeStopped {
		return m, err
	}
	// An evicted spot VM leaves its pool behind, looking healthy.
	hasVM, err := b.hasVM(ctx, name)
	if err != nil {
		return backend.Machine{}, err
	}
	if !hasVM {
		if err := b.settled(ctx); err != nil {
			return backend.Machine{}, err
		}
		m.State = backend.Lost
	}
	return m, nil
}

func (b *Backend) hasVM(ctx context.Context, pool string) (bool, error) {
	vms, err := collect(ctx, b.api.machines.NewListPager(b.cfg.ResourceGroup, b.cfg.ClusterName, pool, nil),
		func(p acs.MachinesClientListResponse) []*acs.Machine { return p.Value })
	if err != nil {
		return false, fmt.Errorf("listing the VMs of agent pool %s, %w", pool, err)
	}
	return len(vms) > 0, nil
}

// incomplete is true of a reply that says too little to tell whose the pool is.
func incomplete(pool *acs.AgentPool) bool { return pool.Name == nil || pool.Properties == nil }

func (b *Backend) read(ctx context.Context, name string) (backend.Machine, *acs.AgentPool, error) {
	// A zone's name has the region in it.
	if _, err := b.knownCluster(ctx); err != nil {
		return backend.Machine{}, nil, err
	}
	resp, err := b.api.pools.Get(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, name, nil)
	if err = explain(err); isPoolMissing(err) {
		return backend.Machine{}, nil, backend.ErrNotFound
	} else if err != nil {
		return backend.Machine{}, nil, fmt.Errorf("reading agent pool %s, %w", name, err)
	}
	if incomplete(&resp.AgentPool) {
		return backend.Machine{}, nil, fmt.Errorf("reading agent pool %s, the reply lacks its name or properties", name)
	}
	m, ours := b.machineOf(&resp.AgentPool)
	if !ours {
		return backend.Machine{}, nil, fmt.Errorf("%w: restore the joiner.dev_ tags of agent pool %s, or delete it yourself", backend.ErrForeign, name)
	}
	return b.withFailure(ctx, m, &resp.AgentPool), &resp.AgentPool, nil
}

// List implements backend.Machines.
func (b *Backend) List(ctx context.Context) (backend.Listing, error) {
	return b.list(ctx, func(m backend.Machine) bool { return hashedName.MatchString(m.Name) })
}

// list takes note of all of Joiner's pools, KAITO's too, and returns those that are wanted.
func (b *Backend) list(ctx context.Context, wanted func(backend.Machine) bool) (backend.Listing, error) {
	c, err := b.cluster.refresh(ctx)
	if err != nil {
		return backend.Listing{}, err
	}
	started := time.Now()
	pools, err := collect(ctx, b.api.pools.NewListPager(b.cfg.ResourceGroup, b.cfg.ClusterName, nil),
		func(p acs.AgentPoolsClientListResponse) []*acs.AgentPool { return p.Value })
	if err != nil {
		return backend.Listing{}, fmt.Errorf("listing agent pools, %w", err)
	}
	if len(pools) == 0 {
		return backend.Listing{}, errors.New("listing agent pools, the reply lacks even the system pool")
	}
	if slices.ContainsFunc(pools, incomplete) {
		return backend.Listing{}, errors.New("listing agent pools, one lacks its name or properties")
	}
	listing := backend.Listing{Hold: c.hold}
	for _, pool := range pools {
		if m, ours := b.machineOf(pool); ours {
			listing.Machines = append(listing.Machines, b.withFailure(ctx, m, pool))
		}
	}
	b.ledger.observe(b.poolQuota(len(pools)), started)
	live := sets.New(lo.Map(listing.Machines, func(m backend.Machine, _ int) string { return m.Name })...)
	b.ledger.prune(live, started.Add(-listLag))
	b.operations.prune(live, started.Add(-listLag))
	if b.fleet.observe(listing.Machines, started) {
		b.usages.kick()
	}
	if b.lacksImage(listing.Machines) {
		b.images.kick()
	}
	listing.Machines = lo.Filter(listing.Machines, func(m backend.Machine, _ int) bool { return wanted(m) })
	return listing, nil
}

// Delete implements backend.Machines.
func (b *Backend) Delete(ctx context.Context, m backend.Machine) error {
	if err := b.mayDisturb(ctx, m.Name); err != nil {
		return err
	}
	// Core has drained the node, as far as it will. A budget must not keep the machine running.
	poller, err := b.api.pools.BeginDelete(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, m.Name,
		&acs.AgentPoolsClientBeginDeleteOptions{IgnorePodDisruptionBudget: new(true)})
	switch err = explain(err); {
	case isPoolMissing(err):
		return backend.ErrNotFound
	case err != nil:
		return fmt.Errorf("deleting agent pool %s, %w", m.Name, err)
	case poller.Done():
		// The answer for an absent pool is 204, which also ends a delete at once.
		return backend.ErrNotFound
	}
	b.operations.remember(m.Name, outcomeOf(poller))
	return nil
}

// mayDisturb returns an error unless the cluster is at rest and the pool still has Joiner's mark.
// A fresh list vouches for the mark, which halves the calls when many machines go at once.
func (b *Backend) mayDisturb(ctx context.Context, name string) error {
	if err := b.settled(ctx); err != nil || b.fleet.sawWithin(name, fresh) {
		return err
	}
	_, _, err := b.read(ctx, name)
	return err
}

// settled returns an error while AKS is at work on the cluster. Deleting a pool then can leave the cluster Failed.
func (b *Backend) settled(ctx context.Context) error {
	c, err := b.cluster.within(ctx, fresh)
	if err == nil && c.hold != "" {
		return fmt.Errorf("waiting, because %s", c.hold)
	}
	return err
}

// CanReboot implements backend.Machines.
func (b *Backend) CanReboot() bool { return b.cfg.Reboot }

// Reboot implements backend.Machines. AKS has no call for it, so it goes to the scale set.
func (b *Backend) Reboot(ctx context.Context, m backend.Machine, providerID string) error {
	if err := b.mayDisturb(ctx, m.Name); err != nil {
		return err
	}
	vm, ok := b.parseProviderID(providerID)
	if !ok || vm.pool != m.Name || !strings.EqualFold(vm.group, b.cluster.get().value.nodeGroup) {
		return &backend.ConfigError{Reason: "RebootRefused", Message: fmt.Sprintf("%s is no VM of agent pool %s", providerID, m.Name)}
	}
	_, err := b.api.vms.BeginRestart(ctx, vm.group, vm.scaleSet, vm.id, nil)
	switch err = explain(err); {
	case err == nil:
		return nil
	case isDenied(err), hasStatus(err, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict):
		return &backend.ConfigError{Reason: "RebootRefused", Message: fmt.Sprintf("Azure refused to restart %s (%s)", vm.scaleSet, err)}
	default:
		return fmt.Errorf("restarting %s, %w", vm.scaleSet, err)
	}
}
