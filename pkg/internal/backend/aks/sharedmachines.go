package aks

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func (p *sharedPool) pool(backend.MachineID) backend.Group { return p.name }

func (p *sharedPool) create(ctx context.Context, id backend.MachineID, body acs.AgentPool, req backend.Request) (*acs.AgentPool, error) {
	if err := p.ensureReady(ctx); err != nil {
		return nil, err
	}
	b := p.b
	b.sharedWrittenAt.Store(new(time.Now()))
	var resp *http.Response
	// The operation need not be remembered, because the Machines API reports a failure's cause on the machine itself.
	_, err := b.api.machines.BeginCreateOrUpdate(policy.WithCaptureResponse(ctx, &resp), b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name), string(id),
		asMachine(body, startupTaints(req.Claim)), &acs.MachinesClientBeginCreateOrUpdateOptions{IfNoneMatch: new("*")})
	if err = explain(err); err != nil {
		if isMissing(err) {
			p.set(poolSeen)
		}
		return nil, fmt.Errorf("creating machine %s, %w", id, err)
	}
	var created acs.Machine
	if err := runtime.UnmarshalAsJSON(resp, &created); err != nil {
		return nil, fmt.Errorf("reading new machine %s, %w", id, err)
	}
	return asPool(&created), nil
}

func (p *sharedPool) read(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	m, _, err := p.fetch(ctx, id)
	return m, err
}

func (p *sharedPool) fetch(ctx context.Context, id backend.MachineID) (backend.Machine, *acs.Machine, error) {
	if p.is(poolNameTaken) {
		return backend.Machine{}, nil, backend.ErrNotFound
	}
	b := p.b
	// machineOf needs the cluster's region to build zone names.
	if _, err := b.knownCluster(ctx); err != nil {
		return backend.Machine{}, nil, err
	}
	resp, err := b.api.machines.Get(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name), string(id), nil)
	if err = explain(err); isMissing(err) {
		return backend.Machine{}, nil, backend.ErrNotFound
	} else if err != nil {
		return backend.Machine{}, nil, fmt.Errorf("reading machine %s, %w", id, err)
	}
	pool := asPool(&resp.Machine)
	if incomplete(pool) {
		return backend.Machine{}, nil, fmt.Errorf("reading machine %s, the reply lacks its name or properties", id)
	}
	m, ours := b.machineOf(p, pool)
	if !ours {
		return backend.Machine{}, nil, fmt.Errorf("%w: restore the joiner.dev_ tags of machine %s in agent pool %s, or delete it yourself", backend.ErrForeign, id, p.name)
	}
	return b.withFailure(ctx, m, pool), &resp.Machine, nil
}

func (p *sharedPool) get(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	// A successful batch delete confirms that all its machines are gone. Reading each would use up the rate limit for minutes.
	if !p.b.locations.listedWithin(id, p, locationTTL) && p.b.operations.deleted(ctx, id) {
		return backend.Machine{}, backend.ErrNotFound
	}
	m, machine, err := p.fetch(ctx, id)
	if err == nil && m.State == backend.Running && lacksVM(machine) {
		m.State = backend.Lost
	}
	return m, err
}

func lacksVM(m *acs.Machine) bool {
	return lo.FromPtr(lo.FromPtr(m.Properties.Status).VMState) == acs.VMStateDeleted
}

// list returns Joiner's machines in the pool, and the number of all machines there, whoever owns them.
func (p *sharedPool) list(ctx context.Context) ([]backend.Machine, int, error) {
	b, started := p.b, time.Now()
	var pages int64
	all, err := collect(ctx, b.api.machines.NewListPager(b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name), nil), func(page acs.MachinesClientListResponse) []*acs.AgentPool {
		if pages++; page.Value == nil {
			return nil
		}
		return lo.Map(lo.Compact(page.Value), func(m *acs.Machine, _ int) *acs.AgentPool { return asPool(m) })
	})
	if err != nil {
		// Record the pages read so far. That raises ListGap, and with it the time that the next list is allowed.
		p.pages.Store(max(pages, p.pages.Load()))
		return nil, 0, fmt.Errorf("listing the machines of agent pool %s, %w", p.name, err)
	}
	if slices.ContainsFunc(all, nameless) {
		return nil, 0, fmt.Errorf("listing the machines of agent pool %s, one lacks its name", p.name)
	}
	p.pages.Store(pages)
	machines := b.machinesOf(ctx, p, lo.Filter(all, func(m *acs.AgentPool, _ int) bool { return hashedName.MatchString(*m.Name) }))
	b.locations.observe(p, idsOf(readable(machines)), len(all), started)
	b.quota.noteCreated(machines, started)
	return machines, len(all), nil
}

// retag reads the machine and writes it back with edited tags, because the API can only replace a whole machine.
func (p *sharedPool) retag(ctx context.Context, id backend.MachineID, edit func(map[string]*string)) error {
	b := p.b
	live, machine, err := p.fetch(ctx, id)
	if err != nil {
		return err
	}
	if err := b.checkWritable(ctx, live); err != nil {
		return err
	}
	if lacksVM(machine) {
		return fmt.Errorf("machine %s has no VM", id)
	}
	m := machine.Properties
	m.Tags = lo.Assign(m.Tags)
	edit(m.Tags)
	// Without an ETag, send If-Match: *, so that the write cannot recreate a machine that was just deleted.
	match := lo.CoalesceOrEmpty(m.ETag, new("*"))
	m.ProvisioningState, m.ETag, m.Status, m.ResourceID = nil, nil, nil, nil

	poller, err := b.api.machines.BeginCreateOrUpdate(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name), string(id),
		acs.Machine{Zones: machine.Zones, Properties: m}, &acs.MachinesClientBeginCreateOrUpdateOptions{IfMatch: match})
	if err != nil {
		return fmt.Errorf("updating machine %s, %w", id, explain(err))
	}
	b.operations.remember(&operation{poll: outcomeOf(poller), retags: true}, id)
	return nil
}
