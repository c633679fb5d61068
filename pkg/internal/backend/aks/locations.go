package aks

import (
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// locationTTL is how long Joiner remembers where a machine is after it was last listed, read or requested.
const locationTTL = 10 * time.Minute

// locationIndex remembers which poolLayout each machine is in, so that a read or a delete need not try them all.
type locationIndex struct {
	mu      sync.Mutex
	entries map[backend.MachineID][]*location
	// load counts the machines in each layout, including other people's and those requested but not yet listed.
	load map[poolLayout]int
	// listed is when the latest list of each layout began.
	listed map[poolLayout]time.Time
}

type location struct {
	layout poolLayout
	at     time.Time
	// listed means that the layout's latest list showed the machine as Joiner's.
	listed bool
	// pending means that the machine was requested, but has not appeared in any list yet.
	pending bool
}

func newLocationIndex() *locationIndex {
	return &locationIndex{entries: map[backend.MachineID][]*location{}, load: map[poolLayout]int{}, listed: map[poolLayout]time.Time{}}
}

func (index *locationIndex) layouts(id backend.MachineID) []poolLayout {
	index.mu.Lock()
	defer index.mu.Unlock()
	return lo.Map(index.entries[id], func(loc *location, _ int) poolLayout { return loc.layout })
}

// note records that a machine is in a layout, or is about to be created there.
func (index *locationIndex) note(id backend.MachineID, layout poolLayout) {
	index.mu.Lock()
	defer index.mu.Unlock()
	index.location(id, layout).at = time.Now()
}

// forgetUnlisted forgets each of a machine's locations that the latest list did not confirm.
func (index *locationIndex) forgetUnlisted(id backend.MachineID) {
	index.mu.Lock()
	defer index.mu.Unlock()
	if index.entries[id] = slices.DeleteFunc(index.entries[id], func(loc *location) bool { return !loc.listed }); len(index.entries[id]) == 0 {
		delete(index.entries, id)
	}
}

// assign picks the shared pool for a launch: the pool of an earlier attempt, or else the first with room.
func (index *locationIndex) assign(id backend.MachineID, pools []*sharedPool) poolLayout {
	index.mu.Lock()
	defer index.mu.Unlock()
	for _, loc := range index.entries[id] {
		if _, shared := loc.layout.(*sharedPool); shared {
			loc.at = time.Now()
			return loc.layout
		}
	}
	// If all pools look full, try the last one anyway and let AKS decide.
	pool := lo.FindOrElse(pools, pools[len(pools)-1], func(p *sharedPool) bool { return index.load[p] < sharedPoolSize })
	index.load[pool]++
	loc := index.location(id, pool)
	loc.at, loc.pending = time.Now(), true
	return pool
}

// observe records a list of one layout: Joiner's machines in it, the number of all its machines, and when the list began.
func (index *locationIndex) observe(layout poolLayout, ids []backend.MachineID, total int, started time.Time) {
	index.mu.Lock()
	defer index.mu.Unlock()
	// Lists can run concurrently. Ignore this one if a newer one has already been recorded.
	if started.Before(index.listed[layout]) {
		return
	}
	index.listed[layout], index.load[layout] = started, total
	for _, id := range ids {
		loc := index.location(id, layout)
		loc.at = lo.Latest(loc.at, started)
	}
	listed := lo.Keyify(ids)
	for id, locations := range index.entries {
		i := slices.IndexFunc(locations, func(loc *location) bool { return loc.layout == layout })
		if i < 0 {
			continue
		}
		loc := locations[i]
		switch loc.listed = lo.HasKey(listed, id); {
		case loc.listed:
			loc.pending = false
		case started.Sub(loc.at) < locationTTL:
			// Keep counting a pending machine, because a retry of its launch goes to the same pool and needs room there.
			index.load[layout] += lo.Ternary(loc.pending, 1, 0)
		case len(locations) == 1:
			delete(index.entries, id)
		default:
			index.entries[id] = slices.Delete(locations, i, i+1)
		}
	}
}

// listedWithin reports whether the layout's latest list is younger than maxAge and showed the machine as Joiner's.
func (index *locationIndex) listedWithin(id backend.MachineID, layout poolLayout, maxAge time.Duration) bool {
	index.mu.Lock()
	defer index.mu.Unlock()
	return time.Since(index.listed[layout]) < maxAge && slices.ContainsFunc(index.entries[id], func(loc *location) bool { return loc.layout == layout && loc.listed })
}

// inUse reports whether the index has any machine in the layout.
func (index *locationIndex) inUse(layout poolLayout) bool {
	index.mu.Lock()
	defer index.mu.Unlock()
	for _, locations := range index.entries {
		if slices.ContainsFunc(locations, func(loc *location) bool { return loc.layout == layout }) {
			return true
		}
	}
	return false
}

// location returns the machine's entry for the layout, and adds one if it is missing. The caller must hold index.mu.
func (index *locationIndex) location(id backend.MachineID, layout poolLayout) *location {
	loc, ok := lo.Find(index.entries[id], func(loc *location) bool { return loc.layout == layout })
	if !ok {
		loc = &location{layout: layout}
		index.entries[id] = append(index.entries[id], loc)
	}
	return loc
}
