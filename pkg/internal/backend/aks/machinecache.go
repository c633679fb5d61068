package aks

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// machineCache is what the back end remembers of its own machines between lists.
type machineCache struct {
	mu       sync.Mutex
	machines []backend.Machine
	listed   time.Time
	// withheld has the images and versions that AKS announces, but gave no new machine.
	// Replacing nodes to get one of those would never end.
	withheld sets.Set[string]
	ignored  map[string]bool
}

func newMachineCache() *machineCache {
	return &machineCache{withheld: sets.New[string](), ignored: map[string]bool{}}
}

// observe takes in a list that began at the given time, and reports whether any machine came, went or changed state.
func (f *machineCache) observe(machines []backend.Machine, started time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed := !sameStates(f.machines, machines)
	f.machines, f.listed = slices.Clone(machines), started
	return changed
}

func sameStates(a, b []backend.Machine) bool {
	states := func(machines []backend.Machine) map[backend.MachineID]backend.State {
		return lo.SliceToMap(machines, func(m backend.Machine) (backend.MachineID, backend.State) { return m.ID, m.State })
	}
	return maps.Equal(states(a), states(b))
}

// last returns the latest list, and when it began.
func (f *machineCache) last() ([]backend.Machine, time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.machines, f.listed
}

// launched compares a new machine with what was the latest when it was asked for, and with
// its pinned image, if any. It reports whether that changes what ignores says of the pin.
func (f *machineCache) launched(got backend.Build, image, pin, version string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.withheld.Delete(got.Image, got.KubernetesVersion)
	if catalog.Older(got.KubernetesVersion, version) {
		f.withheld.Insert(version)
	}
	if pin == "" {
		if olderImage(got.Image, image) {
			f.withheld.Insert(image)
		}
		return false
	}
	before := f.ignored[pin]
	f.ignored[pin] = got.Image != "" && got.Image != pin
	return f.ignored[pin] != before
}

// ignores reports whether AKS gave another image to the last machine that asked for this one.
func (f *machineCache) ignores(pin string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ignored[pin]
}

func (f *machineCache) obtainable(imageOrVersion string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.withheld.Has(imageOrVersion)
}
