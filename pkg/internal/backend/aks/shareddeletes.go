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

// maxReads is how many machines one batch of deletes reads singly. Each read may wait seconds for a token, and holds up the rest.
const maxReads = 5

func (p *sharedPool) remove(ctx context.Context, id backend.MachineID) error {
	return p.deletes.do(ctx, id)
}

// removeAll deletes with one call those of the machines that have Joiner's mark.
func (p *sharedPool) removeAll(ctx context.Context, ids []backend.MachineID) map[backend.MachineID]error {
	b := p.b
	marked, errs := p.vouch(ctx, ids)
	if len(marked) == 0 {
		return errs
	}

	b.sharedWritten.Store(new(time.Now()))
	poller, err := b.api.pools.BeginDeleteMachines(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, string(p.name),
		acs.AgentPoolDeleteMachinesParameter{MachineNames: lo.Map(marked, func(id backend.MachineID, _ int) *string { return new(string(id)) })}, nil)
	if err = explain(err); err == nil {
		b.operations.rememberDelete(outcomeOf(poller), marked...)
		return errs
	}
	for _, id := range marked {
		errs[id] = fmt.Errorf("deleting machine %s, %w", id, err)
		// One machine that has just gone may be why all were refused.
		if len(marked) <= maxReads && (isMissing(err) || hasStatus(err, http.StatusBadRequest)) {
			if _, err := p.read(ctx, id); errors.Is(err, backend.ErrNotFound) {
				errs[id] = err
			}
		}
	}
	return errs
}

// vouch returns those of the machines that have the mark now, by a list or by reads, whichever takes fewer calls.
func (p *sharedPool) vouch(ctx context.Context, ids []backend.MachineID) (marked []backend.MachineID, errs map[backend.MachineID]error) {
	marked, unlisted := lo.FilterReject(ids, func(id backend.MachineID, _ int) bool { return p.b.directory.listedWithin(id, p, fresh) })
	if len(unlisted) > min(max(int(p.pages.Load()), 1), maxReads) {
		machines, _, err := p.list(ctx)
		if err != nil && !isMissing(err) {
			return nil, lo.SliceToMap(ids, func(id backend.MachineID) (backend.MachineID, error) { return id, err })
		}
		listed := lo.Keyify(idsOf(readable(machines)))
		marked, unlisted = lo.FilterReject(ids, func(id backend.MachineID, _ int) bool { return lo.HasKey(listed, id) })
	}
	errs = map[backend.MachineID]error{}
	for i, id := range unlisted {
		if i >= maxReads {
			errs[id] = fmt.Errorf("machine %s is not listed in agent pool %s", id, p.name)
		} else if _, errs[id] = p.read(ctx, id); errs[id] == nil {
			marked = append(marked, id)
		}
	}
	return marked, errs
}
