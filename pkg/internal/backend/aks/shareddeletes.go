package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// maxReads is how many machines a batch of deletes may read one by one. Each read can wait seconds for the rate limiter.
const maxReads = 5

func (p *sharedPool) remove(ctx context.Context, id backend.MachineID) error {
	return p.deletes.do(ctx, id)
}

// removeAll deletes, in one call, those of the named machines that belong to Joiner. It returns the errors by name.
func (p *sharedPool) removeAll(ctx context.Context, ids []backend.MachineID) map[backend.MachineID]error {
	b := p.b
	owned, errs := p.confirmOwnership(ctx, ids)
	if len(owned) == 0 {
		return errs
	}

	b.sharedWrittenAt.Store(new(time.Now()))
	poller, err := b.api.pools.BeginDeleteMachines(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name),
		acs.AgentPoolDeleteMachinesParameter{MachineNames: lo.Map(owned, func(id backend.MachineID, _ int) *string { return new(string(id)) })}, nil)
	if err = explain(err); err == nil {
		b.operations.remember(&operation{poll: outcomeOf(poller), deletes: true}, owned...)
		return errs
	}
	for _, id := range owned {
		errs[id] = fmt.Errorf("deleting machine %s, %w", id, err)
		// AKS may refuse the whole batch because one machine no longer exists, so check whether this one is gone.
		if len(owned) <= maxReads && (isMissing(err) || hasStatus(err, http.StatusBadRequest)) {
			if _, err := p.read(ctx, id); errors.Is(err, backend.ErrNotFound) {
				errs[id] = err
			}
		}
	}
	return errs
}

// confirmOwnership returns the names that belong to Joiner right now. It lists the pool or reads each, whichever takes fewer calls.
func (p *sharedPool) confirmOwnership(ctx context.Context, ids []backend.MachineID) (owned []backend.MachineID, errs map[backend.MachineID]error) {
	owned, unlisted := lo.FilterReject(ids, func(id backend.MachineID, _ int) bool { return p.b.locations.listedWithin(id, p, maxStateAge) })
	if len(unlisted) > min(max(int(p.pages.Load()), 1), maxReads) {
		machines, _, err := p.list(ctx)
		if err != nil && !isMissing(err) {
			return nil, lo.SliceToMap(ids, func(id backend.MachineID) (backend.MachineID, error) { return id, err })
		}
		listed := lo.Keyify(idsOf(readable(machines)))
		owned, unlisted = lo.FilterReject(ids, func(id backend.MachineID, _ int) bool { return lo.HasKey(listed, id) })
	}
	errs = map[backend.MachineID]error{}
	for i, id := range unlisted {
		if i >= maxReads {
			errs[id] = fmt.Errorf("machine %s is not listed in agent pool %s", id, p.name)
		} else if _, errs[id] = p.read(ctx, id); errs[id] == nil {
			owned = append(owned, id)
		}
	}
	return owned, errs
}
