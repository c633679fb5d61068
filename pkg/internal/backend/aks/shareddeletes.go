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

func (p *sharedPool) remove(ctx context.Context, name string) error { return p.deletes.do(ctx, name) }

// removeAll deletes with one call those of the machines that have Joiner's mark.
func (p *sharedPool) removeAll(ctx context.Context, names []string) map[string]error {
	b := p.b
	marked, errs := p.vouch(ctx, names)
	if len(marked) == 0 {
		return errs
	}

	b.sharedWritten.Store(new(time.Now()))
	poller, err := b.api.pools.BeginDeleteMachines(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, p.name,
		acs.AgentPoolDeleteMachinesParameter{MachineNames: lo.ToSlicePtr(marked)}, nil)
	if err = explain(err); err == nil {
		b.operations.rememberDelete(outcomeOf(poller), marked...)
		return errs
	}
	for _, name := range marked {
		errs[name] = fmt.Errorf("deleting machine %s, %w", name, err)
		// One machine that has just gone may be why all were refused.
		if len(marked) <= maxReads && (isMissing(err) || hasStatus(err, http.StatusBadRequest)) {
			if _, err := p.read(ctx, name); errors.Is(err, backend.ErrNotFound) {
				errs[name] = err
			}
		}
	}
	return errs
}

// vouch returns those of the machines that have the mark now, by a list or by reads, whichever takes fewer calls.
func (p *sharedPool) vouch(ctx context.Context, names []string) (marked []string, errs map[string]error) {
	marked, unlisted := lo.FilterReject(names, func(name string, _ int) bool { return p.b.directory.listedWithin(name, p, fresh) })
	if len(unlisted) > min(max(int(p.pages.Load()), 1), maxReads) {
		machines, _, err := p.list(ctx)
		if err != nil && !isMissing(err) {
			return nil, lo.SliceToMap(names, func(name string) (string, error) { return name, err })
		}
		listed := lo.Keyify(namesOf(readable(machines)))
		marked, unlisted = lo.FilterReject(names, func(name string, _ int) bool { return lo.HasKey(listed, name) })
	}
	errs = map[string]error{}
	for i, name := range unlisted {
		if i >= maxReads {
			errs[name] = fmt.Errorf("machine %s is not listed in agent pool %s", name, p.name)
		} else if _, errs[name] = p.read(ctx, name); errs[name] == nil {
			marked = append(marked, name)
		}
	}
	return marked, errs
}
