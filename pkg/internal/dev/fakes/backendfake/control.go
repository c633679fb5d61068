package backendfake

import (
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Turn changes how the platform behaves.
func (b *Backend) Turn(change func(*Knobs)) {
	defer b.lock()()
	change(&b.knobs)
}

// EditCatalog changes what Inspect answers. Earlier answers keep their sizes and quotas.
func (b *Backend) EditCatalog(change func(*backend.Inspection)) {
	defer b.lock()()
	b.inspection.Sizes, b.inspection.Quotas = slices.Clone(b.inspection.Sizes), maps.Clone(b.inspection.Quotas)
	change(&b.inspection)
	b.revision++
}

// SetQuota limits the vCPUs of a family. The sizes stay the same slice.
func (b *Backend) SetQuota(family string, used, limit int64) {
	defer b.lock()()
	b.inspection.Quotas = lo.Assign(b.inspection.Quotas, map[string]backend.Quota{
		family: {Used: used, Limit: limit, Name: family + " vCPUs", Reason: backend.ReasonQuotaExceeded, Remedy: "ask for more"},
	})
	b.revision++
}

// Fail makes the calls answer err and do nothing. Nil ends that.
func (b *Backend) Fail(err error, ops ...Op) {
	defer b.lock()()
	for _, op := range ops {
		b.errs[op] = err
	}
}

// Hang makes a call wait until it is released, or its context ends.
func (b *Backend) Hang(op Op) (release func()) {
	defer b.lock()()
	hang := make(chan struct{})
	b.hangs[op] = hang
	return func() {
		defer b.lock()()
		delete(b.hangs, op)
		close(hang)
	}
}

// Calls counts the calls that have begun.
func (b *Backend) Calls(op Op) int {
	defer b.lock()()
	return b.calls[op]
}

// Requests returns the launches that reached the platform.
func (b *Backend) Requests() []backend.Request {
	defer b.lock()()
	return slices.Clone(b.requests)
}

// Machine returns a machine as it is now, whatever a list would show.
func (b *Backend) Machine(id backend.MachineID) (backend.Machine, bool) {
	defer b.lock()()
	return b.find(id)
}

// Coming reports whether a launch whose answer was lost has yet to take effect.
func (b *Backend) Coming(id backend.MachineID) bool {
	defer b.lock()()
	return slices.ContainsFunc(b.changes, func(c change) bool { return b.LaunchID(c.machine.Owner) == id && c.at.After(b.clock.Now()) })
}

// Put adds or replaces a machine.
func (b *Backend) Put(m backend.Machine) {
	defer b.lock()()
	b.record(change{at: b.clock.Now(), machine: m})
}

// SetState changes a machine's state, and reports whether it exists.
func (b *Backend) SetState(id backend.MachineID, state backend.State) bool {
	defer b.lock()()
	m, ok := b.at(b.clock.Now())[id]
	if ok {
		m.State = state
		b.record(change{at: b.clock.Now(), machine: m})
	}
	return ok
}

// Remove ends a machine at once.
func (b *Backend) Remove(id backend.MachineID) {
	defer b.lock()()
	b.record(change{at: b.clock.Now(), machine: backend.Machine{ID: id}, removed: true})
}
