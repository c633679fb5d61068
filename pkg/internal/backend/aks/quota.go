package aks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const quotaRemedy = "request more under Quotas in the Azure portal, or allow other sizes"

// quotaKey evens out the case and spaces in which the two APIs spell one family.
func quotaKey(name string) string { return strings.ToLower(strings.ReplaceAll(name, " ", "")) }

func nodeQuota(used int) map[string]backend.Quota {
	return map[string]backend.Quota{catalog.QuotaNodes: {
		Used: int64(used), Limit: nodeLimit, Name: "nodes", Reason: "NodeLimitReached", Remedy: "AKS allows a cluster no more, so use larger nodes",
	}}
}

func (b *Backend) poolQuota(used int) map[string]backend.Quota {
	return map[string]backend.Quota{catalog.QuotaPools: {
		Used: int64(used), Limit: int64(b.cfg.MaxPools), Name: "agent pools", Reason: "PoolLimitReached",
		Remedy: fmt.Sprintf("AKS allows a cluster %d and each node takes one, so use larger nodes, remove pools, raise --azure-max-pools or set --azure-mode=machines", poolLimit),
	}}
}

func (b *Backend) fetchUsages(ctx context.Context) (map[string]backend.Quota, error) {
	started, region := time.Now(), b.region()
	rows, err := collect(ctx, b.api.usages.NewListPager(region, nil), func(p armcompute.UsageClientListResponse) []*armcompute.Usage { return p.Value })
	if err != nil {
		return nil, err
	}
	quotas := map[string]backend.Quota{}
	for _, row := range rows {
		if row.Name == nil || lo.FromPtr(row.Name.Value) == "" || row.Limit == nil {
			continue
		}
		quotas[quotaKey(*row.Name.Value)] = backend.Quota{
			Used:   int64(lo.FromPtr(row.CurrentValue)),
			Limit:  *row.Limit,
			Name:   fmt.Sprintf("%s in %s", cmp.Or(lo.FromPtr(row.Name.LocalizedValue), *row.Name.Value), region),
			Reason: backend.ReasonQuotaExceeded,
			Remedy: quotaRemedy,
		}
	}
	b.ledger.observe(quotas, started, nil)
	return quotas, nil
}

// quotaTracker is the quota as last read, plus the launches that the read cannot have seen.
// Without it, a burst of claims would all count on the same room.
type quotaTracker struct {
	changed func()

	mu     sync.Mutex
	read   map[string]backend.Quota
	readAt map[string]time.Time
	holds  map[backend.MachineID]*quotaReservation
}

type quotaReservation struct {
	// whole is what the machine takes, and draws is the part of that which no read has counted yet.
	whole, draws []backend.QuotaUse
	// requests counts those under way. A launch may be repeated, but makes one machine.
	requests int
	// accepted is zero until one of them is.
	accepted time.Time
	// created is when a list showed that the create had ended, well or badly. Until then the usages may lack the machine.
	created time.Time
}

func (h *quotaReservation) acceptedBefore(t time.Time) bool {
	return h.requests == 0 && h.accepted.Before(t)
}

func newQuotaTracker(changed func()) *quotaTracker {
	return &quotaTracker{changed: changed, read: map[string]backend.Quota{}, readAt: map[string]time.Time{}, holds: map[backend.MachineID]*quotaReservation{}}
}

// observe takes in quotas whose read began at the given time. It has counted the listed machines, even those accepted since.
func (l *quotaTracker) observe(quotas map[string]backend.Quota, started time.Time, listed sets.Set[backend.MachineID]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.current()
	// grown is how much more of each quota is in use than at the last read.
	grown := map[string]int64{}
	for name, q := range quotas {
		// A slow read may end after a later one, which has released holds that this one did not see.
		if !started.Before(l.readAt[name]) {
			if last, ok := l.read[name]; ok {
				grown[name] = q.Used - last.Used
			}
			l.read[name], l.readAt[name] = q, started
		}
	}
	var creating []*quotaReservation
	for id, h := range l.holds {
		switch {
		case !h.acceptedBefore(started) && (h.requests > 0 || !listed.Has(id)):
		case listed == nil && (h.created.IsZero() || !h.created.Before(started)):
			creating = append(creating, h)
		default:
			// A draw on a quota that was never read counts against nothing.
			h.draws = slices.DeleteFunc(h.draws, func(d backend.QuotaUse) bool {
				grown[d.Quota] -= d.Amount
				return lo.HasKey(quotas, d.Quota) || !lo.HasKey(l.read, d.Quota)
			})
		}
	}
	// Azure counts a VM at some time during its create. Growth of the usage is taken to be that, so that it does not count twice.
	slices.SortFunc(creating, func(a, b *quotaReservation) int { return a.accepted.Compare(b.accepted) })
	for _, h := range creating {
		for i, d := range h.draws {
			counted := max(min(grown[d.Quota], d.Amount), 0)
			h.draws[i].Amount -= counted
			grown[d.Quota] -= counted
		}
	}
	maps.DeleteFunc(l.holds, func(_ backend.MachineID, h *quotaReservation) bool {
		return h.requests == 0 && !slices.ContainsFunc(h.draws, func(d backend.QuotaUse) bool { return d.Amount > 0 })
	})
	if !maps.Equal(before, l.current()) {
		l.changed()
	}
}

// noteCreated takes in a list that began at the given time, and notes whose create has ended.
func (l *quotaTracker) noteCreated(machines []backend.Machine, started time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range machines {
		if h, ok := l.holds[m.ID]; ok && h.created.IsZero() && h.acceptedBefore(started) && m.State != backend.Creating && m.State != backend.Unknown {
			h.created = time.Now()
		}
	}
}

// prune releases the room of machines, accepted before the given time, that are gone.
// Otherwise they would pile up for as long as the usages cannot be read.
func (l *quotaTracker) prune(live sets.Set[backend.MachineID], before time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, h := range l.holds {
		if !live.Has(id) && h.acceptedBefore(before) {
			delete(l.holds, id)
			l.changed()
		}
	}
}

// reserve sets room aside for a machine, until settle says what became of it.
func (l *quotaTracker) reserve(machine backend.MachineID, draws []backend.QuotaUse) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h, ok := l.holds[machine]; ok {
		h.requests++
		return nil
	}
	quotas := l.current()
	for _, d := range draws {
		if q, ok := quotas[d.Quota]; ok {
			if shortage := q.Shortage(d); shortage != nil {
				return shortage
			}
		}
	}
	l.holds[machine] = &quotaReservation{whole: draws, draws: slices.Clone(draws), requests: 1}
	l.changed()
	return nil
}

func (l *quotaTracker) settle(machine backend.MachineID, accepted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.holds[machine]
	h.requests--
	if accepted {
		// The hold may be left from a machine of this name that failed and was deleted.
		h.accepted, h.created, h.draws = time.Now(), time.Time{}, slices.Clone(h.whole)
		l.changed()
	}
	if h.requests == 0 && h.accepted.IsZero() {
		delete(l.holds, machine)
		l.changed()
	}
}

func (l *quotaTracker) quotas() map[string]backend.Quota {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current()
}

func (l *quotaTracker) current() map[string]backend.Quota {
	quotas := maps.Clone(l.read)
	for _, h := range l.holds {
		for _, d := range h.draws {
			if q, ok := quotas[d.Quota]; ok {
				q.Used += d.Amount
				quotas[d.Quota] = q
			}
		}
	}
	return quotas
}
