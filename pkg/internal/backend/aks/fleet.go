package aks

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// fleet is what the back end remembers of its own pools between lists.
type fleet struct {
	mu       sync.Mutex
	machines []backend.Machine
	listed   time.Time
	// withheld has the images and versions that AKS announces, but gave no new pool.
	// Replacing nodes to get one of those would never end.
	withheld sets.Set[string]
}

func newFleet() *fleet { return &fleet{withheld: sets.New[string]()} }

// observe takes in a list that began at the given time, and reports whether any machine came, went or changed state.
func (f *fleet) observe(machines []backend.Machine, started time.Time) bool {
	states := func(machines []backend.Machine) map[string]backend.State {
		return lo.SliceToMap(machines, func(m backend.Machine) (string, backend.State) { return m.Name, m.State })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// Two back ends list, and the slower must not undo the quicker.
	if started.Before(f.listed) {
		return false
	}
	changed := !maps.Equal(states(f.machines), states(machines))
	f.machines, f.listed = slices.Clone(machines), started
	return changed
}

// last returns the latest list, and when it began.
func (f *fleet) last() ([]backend.Machine, time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.machines, f.listed
}

// sawWithin reports whether a list of at most that age showed the pool with Joiner's mark.
func (f *fleet) sawWithin(name string, maxAge time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.listed) < maxAge && slices.ContainsFunc(f.machines, func(m backend.Machine) bool { return m.Name == name })
}

func (f *fleet) poolByImageFamily() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return lo.FilterSliceToMap(f.machines, func(m backend.Machine) (string, string, bool) {
		return imageFamily(m.Build.Image), m.Name, hasImage(m)
	})
}

// launched compares a new pool with what was the latest when it was asked for.
func (f *fleet) launched(got backend.Build, image, version string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.withheld.Delete(got.Image, got.KubernetesVersion)
	if olderImage(got.Image, image) {
		f.withheld.Insert(image)
	}
	if older(got.KubernetesVersion, version) {
		f.withheld.Insert(version)
	}
}

func (f *fleet) obtainable(imageOrVersion string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.withheld.Has(imageOrVersion)
}
