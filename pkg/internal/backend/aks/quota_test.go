package aks

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// burst launches that many claims at once, and counts the outcomes.
func (r *rig) burst(claims int, size, capacityType string) map[string]int {
	outcomes := make([]string, claims)
	var launches sync.WaitGroup
	for i := range claims {
		req := r.request(fmt.Sprint(capacityType, i), size, zone2, capacityType)
		launches.Go(func() { outcomes[i] = kind(errOf(r.Launch(r.Context(), req))) })
	}
	launches.Wait()
	return lo.CountValues(outcomes)
}

func TestBurstStaysWithinQuota(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ quota, short, free string }{
		{"size=" + t4, onDemand, spot},
		{"total=cores", onDemand, spot},
		{"total=lowPriorityCores", spot, onDemand},
	} {
		r := newRig(t)
		// The system pool has four of the region's cores.
		r.fault("quota", tc.quota, lo.Ternary(tc.quota == "total=cores", "limit=17", "limit=13"))
		r.refresh()
		equal(t, tc.quota, r.burst(10, t4, tc.short), map[string]int{"none": 3, "capacity QuotaExceeded": 7})
		equal(t, tc.quota+": writes", r.sim.Calls().Writes, 3)
		equal(t, tc.quota+": "+tc.free, r.burst(4, t4, tc.free), map[string]int{"none": 4})
	}
}

func TestAMachineCountsOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	want := func(when string, used int64) {
		t.Helper()
		equal(t, when, r.Inspect(r.class).Quotas["standarddsv5family"].Used, used)
	}
	revision := r.Revision()
	m := r.launch(r.plain("a"))
	want("after the launch", 4)
	equal(t, "a new revision", r.Revision() != revision, true)
	r.launch(r.plain("a"))
	want("after a repeat", 4)
	r.refresh()
	want("after a read", 4)

	r.fault("policy", "require=encryptionAtHost")
	r.wantError("Launch", errOf(r.Launch(t.Context(), r.plain("b"))), "config PolicyDenied")
	want("after a refusal", 4)

	r.must(r.Delete(t.Context(), m))
	r.finish()
	r.refresh()
	want("after the delete", 0)
}

func TestPoolLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fault("foreign", "name=other", "count=92")
	r.list()
	r.wantCheck(v1alpha1.ConditionPoolsAvailable, "True PoolsAvailable")
	equal(t, "outcomes", r.burst(5, d4, onDemand), map[string]int{"none": 2, "capacity PoolLimitReached": 3})
	r.wantCheck(v1alpha1.ConditionPoolsAvailable, "False PoolLimitReached")

	r.must(r.Delete(t.Context(), r.list().Machines[0]))
	r.list()
	r.wantCheck(v1alpha1.ConditionPoolsAvailable, "False PoolLimitReached")
	r.finish()
	r.list()
	r.wantCheck(v1alpha1.ConditionPoolsAvailable, "True PoolsAvailable")
}

func cores(used, limit int64) map[string]backend.Quota {
	return map[string]backend.Quota{"cores": {Used: used, Limit: limit}}
}

func TestMachineAcceptedDuringAListCountsOnce(t *testing.T) {
	l, started := newQuotaTracker(func() {}), time.Now().Add(-time.Minute)
	for _, name := range []backend.MachineID{"listed", "unlisted"} {
		equal(t, "reserve", kind(l.reserve(name, []backend.QuotaUse{catalog.ModeMachines.Room()})), "none")
		l.finishRequest(name, true)
	}
	l.observe(nodeQuota(1), started, sets.New[backend.MachineID]("listed"))
	equal(t, "nodes", l.quotas(), nodeQuota(2))
}

func TestLedgerReleasesGoneMachinesWithoutARead(t *testing.T) {
	l := newQuotaTracker(func() {})
	l.observe(cores(0, 100), time.Now(), nil)
	for _, name := range []backend.MachineID{"gone", "live", "asking"} {
		equal(t, "reserve", kind(l.reserve(name, []backend.QuotaUse{{Quota: "cores", Amount: 4}})), "none")
	}
	l.finishRequest("gone", true)
	l.finishRequest("live", true)
	l.prune(sets.New[backend.MachineID]("live"), time.Now().Add(-time.Hour))
	equal(t, "while the list may lag", l.quotas(), cores(12, 100))
	l.prune(sets.New[backend.MachineID]("live"), time.Now().Add(time.Hour))
	equal(t, "later", l.quotas(), cores(8, 100))
}

// However launches, retries, deletes and slow reads interleave, quotaTracker never admits more than the limit.
// Once nothing is in flight, one more read makes its figures exact.
func TestQuotaTrackerProperties(t *testing.T) {
	const limit = 40
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := newQuotaTracker(func() {})
			l.observe(cores(0, limit), time.Now(), nil)
			machines := map[string]int64{}
			used := func() int64 { return lo.Sum(lo.Values(machines)) }
			// underWay holds a function for each request or read in flight, which completes it.
			var underWay []func()
			var names []string
			deleted := sets.New[backend.MachineID]()
			launch := func(name string, amount int64) {
				if l.reserve(backend.MachineID(name), []backend.QuotaUse{{Quota: "cores", Amount: amount}}) != nil {
					return
				}
				underWay = append(underWay, func() {
					accepted := machines[name] == 0 && !deleted.Has(backend.MachineID(name)) && random.IntN(4) > 0
					if accepted {
						machines[name] = amount
					}
					l.finishRequest(backend.MachineID(name), accepted)
				})
			}
			for step := range 200 {
				time.Sleep(time.Second) // synctest simulates this time.
				switch choice := random.IntN(8); {
				case choice < 2 || len(names) == 0:
					names = append(names, fmt.Sprint(step))
					launch(fmt.Sprint(step), int64(1+(len(names)-1)%8))
				case choice == 2:
					i := len(names) - 1 - random.IntN(min(len(names), 3))
					launch(names[i], int64(1+i%8))
				case choice == 3:
					name := names[random.IntN(len(names))]
					delete(machines, name)
					deleted.Insert(backend.MachineID(name))
				case choice == 4:
					seen, started := used(), time.Now()
					underWay = append(underWay, func() { l.observe(cores(seen, limit), started, nil) })
				case len(underWay) > 0:
					i := random.IntN(len(underWay))
					underWay[i]()
					underWay = lo.DropByIndex(underWay, i)
				}
				if counted := l.quotas()["cores"].Used; used() > limit || counted < used() {
					t.Fatalf("seed %d, step %d: %d in use, %d counted, limit %d", seed, step, used(), counted, limit)
				}
			}
			for _, end := range underWay {
				end()
			}
			l.noteCreated(lo.Map(names, func(name string, _ int) backend.Machine { return backend.Machine{ID: backend.MachineID(name)} }), time.Now().Add(time.Second))
			l.observe(cores(used(), limit), time.Now().Add(time.Second), nil)
			equal(t, fmt.Sprint("at rest with seed ", seed), l.quotas(), cores(used(), limit))
		})
	}
}
