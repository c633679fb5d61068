package aks

import (
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// remembered is how long a machine's home is known after its last sign of life.
const remembered = 10 * time.Minute

// directory knows the home of each machine that was listed, read or asked for.
type directory struct {
	mu      sync.Mutex
	entries map[backend.MachineID][]*sighting
	// load counts the machines in each home, be they foreign or only just asked for.
	load map[poolLayout]int
	// listed is when the latest list of each home began.
	listed map[poolLayout]time.Time
}

type sighting struct {
	home poolLayout
	at   time.Time
	// listed means that the home's latest list had the machine, with its mark.
	listed bool
	// awaited means that the machine was asked for, and no list has had it yet.
	awaited bool
}

func newDirectory() *directory {
	return &directory{entries: map[backend.MachineID][]*sighting{}, load: map[poolLayout]int{}, listed: map[poolLayout]time.Time{}}
}

func (d *directory) homes(id backend.MachineID) []poolLayout {
	d.mu.Lock()
	defer d.mu.Unlock()
	return lo.Map(d.entries[id], func(s *sighting, _ int) poolLayout { return s.home })
}

// note records that a machine is in a home, or is about to be.
func (d *directory) note(id backend.MachineID, h poolLayout) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sighting(id, h).at = time.Now()
}

// forgetUnlisted drops the homes in which a machine was asked for, and never listed.
func (d *directory) forgetUnlisted(id backend.MachineID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.entries[id] = slices.DeleteFunc(d.entries[id], func(s *sighting) bool { return !s.listed }); len(d.entries[id]) == 0 {
		delete(d.entries, id)
	}
}

// assign returns the shared pool for a launch: that of an earlier try, or else the first pool with room.
func (d *directory) assign(id backend.MachineID, pools []*sharedPool) poolLayout {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.entries[id] {
		if _, shared := s.home.(*sharedPool); shared {
			s.at = time.Now()
			return s.home
		}
	}
	// With all of them full, AKS has the last word.
	pool := lo.FindOrElse(pools, pools[len(pools)-1], func(p *sharedPool) bool { return d.load[p] < sharedPoolSize })
	d.load[pool]++
	s := d.sighting(id, pool)
	s.at, s.awaited = time.Now(), true
	return pool
}

// observe takes in a home's list, which began at the given time and held these of Joiner's machines among its total.
func (d *directory) observe(h poolLayout, ids []backend.MachineID, total int, started time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Lists may overlap, and the slower must not undo the quicker.
	if started.Before(d.listed[h]) {
		return
	}
	d.listed[h], d.load[h] = started, total
	for _, id := range ids {
		s := d.sighting(id, h)
		s.at = lo.Latest(s.at, started)
	}
	listed := lo.Keyify(ids)
	for id, sightings := range d.entries {
		i := slices.IndexFunc(sightings, func(s *sighting) bool { return s.home == h })
		if i < 0 {
			continue
		}
		s := sightings[i]
		switch s.listed = lo.HasKey(listed, id); {
		case s.listed:
			s.awaited = false
		case started.Sub(s.at) < remembered:
			// A retry of its launch comes back to this home, and must find room.
			d.load[h] += lo.Ternary(s.awaited, 1, 0)
		case len(sightings) == 1:
			delete(d.entries, id)
		default:
			d.entries[id] = slices.Delete(sightings, i, i+1)
		}
	}
}

// listedWithin reports whether a list of at most that age showed the machine in the home, with Joiner's mark.
func (d *directory) listedWithin(id backend.MachineID, h poolLayout, maxAge time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.listed[h]) < maxAge && slices.ContainsFunc(d.entries[id], func(s *sighting) bool { return s.home == h && s.listed })
}

// inUse reports whether any machine is remembered in the home.
func (d *directory) inUse(h poolLayout) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, sightings := range d.entries {
		if slices.ContainsFunc(sightings, func(s *sighting) bool { return s.home == h }) {
			return true
		}
	}
	return false
}

// sighting needs d.mu.
func (d *directory) sighting(id backend.MachineID, h poolLayout) *sighting {
	s, ok := lo.Find(d.entries[id], func(s *sighting) bool { return s.home == h })
	if !ok {
		s = &sighting{home: h}
		d.entries[id] = append(d.entries[id], s)
	}
	return s
}
