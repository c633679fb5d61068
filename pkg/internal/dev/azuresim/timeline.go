package azuresim

import (
	"slices"
	"sort"
	"time"
)

// timeline holds scheduled events. While an event runs, now is the time for which it was scheduled, so the outcome
// does not depend on how often the emulator is called.
type timeline struct {
	now    time.Time
	events []event
}

type event struct {
	at  time.Time
	run func()
}

// after schedules run. Events due at the same time keep their order.
func (t *timeline) after(d time.Duration, run func()) {
	at := t.now.Add(d)
	i := sort.Search(len(t.events), func(i int) bool { return t.events[i].at.After(at) })
	t.events = slices.Insert(t.events, i, event{at, run})
}

func (t *timeline) advance(to time.Time) {
	for len(t.events) > 0 && !t.events[0].at.After(to) {
		next := t.events[0]
		t.events = t.events[1:]
		t.now = next.at
		next.run()
	}
	t.now = to
}
