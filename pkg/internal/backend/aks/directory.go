package aks

import (
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
)

// remembered is how long a machine's home is known after its last sign of life.
const remembered = 10 * time.Minute

// directory knows the home of each machine that was listed, read or asked for.
type directory struct {
	mu      sync.Mutex
	entries map[string][]*sighting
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
	return &directory{entries: map[string][]*sighting{}, load: map[poolLayout]int{}, listed: map[poolLayout]time.Time{}}
}

func (d *directory) homes(name string) []poolLayout {
	d.mu.Lock()
	defer d.mu.Unlock()
	return lo.Map(d.entries[name], func(s *sighting, _ int) poolLayout { return s.home })
}

// note records that a machine is in a home, or is about to be.
func (d *directory) note(name string, h poolLayout) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sighting(name, h).at = time.Now()
}

// forgetUnlisted drops the homes in which a machine was asked for, and never listed.
func (d *directory) forgetUnlisted(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.entries[name] = slices.DeleteFunc(d.entries[name], func(s *sighting) bool { return !s.listed }); len(d.entries[name]) == 0 {
		delete(d.entries, name)
	}
}

// assign returns the shared pool for a launch: that of an earlier try, or else the first pool with room.
func (d *directory) assign(name string, pools []*sharedPool) poolLayout {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.entries[name] {
		if _, shared := s.home.(*sharedPool); shared {
			s.at = time.Now()
			return s.home
		}
	}
	// With all of them full, AKS has the last word.
	pool := lo.FindOrElse(pools, pools[len(pools)-1], func(p *sharedPool) bool { return d.load[p] < sharedPoolSize })
	d.load[pool]++
	s := d.sighting(name, pool)
	s.at, s.awaited = time.Now(), true
	return pool
}

// observe takes in a home's list, which began at the given time and held these of Joiner's machines among its total.
func (d *directory) observe(h poolLayout, names []string, total int, started time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Lists may overlap, and the slower must not undo the quicker.
	if started.Before(d.listed[h]) {
		return
	}
	d.listed[h], d.load[h] = started, total
	for _, name := range names {
		s := d.sighting(name, h)
		s.at = lo.Latest(s.at, started)
	}
	listed := lo.Keyify(names)
	for name, sightings := range d.entries {
		i := slices.IndexFunc(sightings, func(s *sighting) bool { return s.home == h })
		if i < 0 {
			continue
		}
		s := sightings[i]
		switch s.listed = lo.HasKey(listed, name); {
		case s.listed:
			s.awaited = false
		case started.Sub(s.at) < remembered:
			// A retry of its launch comes back to this home, and must find room.
			d.load[h] += lo.Ternary(s.awaited, 1, 0)
		case len(sightings) == 1:
			delete(d.entries, name)
		default:
			d.entries[name] = slices.Delete(sightings, i, i+1)
		}
	}
}

// listedWithin reports whether a list of at most that age showed the machine in the home, with Joiner's mark.
func (d *directory) listedWithin(name string, h poolLayout, maxAge time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.listed[h]) < maxAge && slices.ContainsFunc(d.entries[name], func(s *sighting) bool { return s.home == h && s.listed })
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
func (d *directory) sighting(name string, h poolLayout) *sighting {
	s, ok := lo.Find(d.entries[name], func(s *sighting) bool { return s.home == h })
	if !ok {
		s = &sighting{home: h}
		d.entries[name] = append(d.entries[name], s)
	}
	return s
}
