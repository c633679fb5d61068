package inventory

import (
	"context"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

type paced struct {
	backend.Machines
	gap    time.Duration
	freeze string
}

func (p paced) ListGap() time.Duration                             { return p.gap }
func (paced) MaxLaunches() int                                     { return 1 }
func (p paced) ReadDeletionFreeze(context.Context) (string, error) { return p.freeze, nil }

// slow takes its time over a list.
type slow struct {
	paced
	pass func(time.Duration)
	// patience is how long the last list was given.
	patience *time.Duration
}

func (s slow) List(ctx context.Context) (backend.Listing, error) {
	deadline, _ := ctx.Deadline()
	*s.patience = time.Until(deadline)
	s.pass(100 * time.Second)
	return s.paced.List(ctx)
}

func TestTheListOfManyMachinesIsGivenTimeAndNotRepeatedAtOnce(t *testing.T) {
	run(t, func(r *rig) {
		var patience time.Duration
		r.backend = slow{paced{Machines: r.backend, gap: 110 * time.Second}, r.pass, &patience}
		before := r.fake.Calls(backendfake.List)
		for range 3 {
			r.pass(90 * time.Second)
			r.want(r.SafeToActNow(r.t.Context()), nil)
		}
		r.backend = paced{Machines: r.fake, freeze: "of an upgrade"}
		r.wantFrozen(r.SafeToActNow(r.t.Context()))
		r.wantCalls(backendfake.List, before+1)
		if patience != 280*time.Second {
			r.t.Errorf("the list was given %s", patience)
		}
	})
}

func TestCadence(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(*rig)
		within time.Duration
		want   int
	}{
		{"idle", func(*rig) {}, 3 * idle, 3},
		{"launches", func(r *rig) { _, _ = r.launch("a"), r.launch("b") }, idle, 12},
		{"launches that crowd the rate limit", func(r *rig) {
			r.mu.Lock()
			r.backend = paced{Machines: r.backend, gap: 20 * time.Second}
			r.mu.Unlock()
			r.want(r.launch("a"), nil)
		}, idle, 3},
		{"a launch that has ended", func(r *rig) {
			r.want(r.launch("a"), nil)
			r.fake.SetState(name, backend.Running)
		}, idle, 1},
		{"a launch with a lost answer", func(r *rig) {
			r.loseLaunches(time.Hour)
			r.want(r.launch("a"), backendfake.ErrOutage)
		}, 6 * quick, 6},
		// At 60 s, and then after 5, 10, 20, 40 and 60 s.
		{"an outage", func(r *rig) { r.fake.Fail(backendfake.ErrOutage, backendfake.List) }, 200 * time.Second, 6},
	} {
		t.Run(tc.name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.loop()
				before := r.fake.Calls(backendfake.List)
				tc.change(r)
				r.pass(tc.within)
				r.wantCalls(backendfake.List, before+tc.want)
			})
		})
	}
}

func TestTheFirstListOfAChangeWaitsOneInterval(t *testing.T) {
	for rested, wait := range map[time.Duration]time.Duration{idle / 2: quick, idle - 2*time.Second: 2 * time.Second} {
		run(t, func(r *rig) {
			r.loop()
			r.pass(rested)
			before := r.fake.Calls(backendfake.List)
			r.want(r.launch("a"), nil)
			r.pass(wait - time.Second)
			r.wantCalls(backendfake.List, before)
			r.pass(time.Second)
			r.wantCalls(backendfake.List, before+1)
		})
	}
}

func TestCallersShareAFreshPoll(t *testing.T) {
	run(t, func(r *rig) {
		before := r.fake.Calls(backendfake.List)
		release := r.fake.Hang(backendfake.List)
		for range 20 {
			r.begin(func() { _ = r.SafeToActNow(r.t.Context()) })
		}
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		r.want(r.SafeToActNow(ctx), context.DeadlineExceeded)
		release()
		r.pass(time.Second)
		r.wantCalls(backendfake.List, before+1)
	})
}

func TestAlive(t *testing.T) {
	for _, tc := range []struct {
		name  string
		start func(*rig)
		want  bool
	}{
		{"a replica that does not lead", func(*rig) {}, true},
		{"a healthy platform", (*rig).loop, true},
		{"a platform that fails", func(r *rig) {
			r.fake.Fail(backendfake.ErrOutage, backendfake.List)
			r.loop()
		}, true},
		{"a platform that hangs", func(r *rig) {
			r.fake.Hang(backendfake.List)
			r.loop()
		}, true},
		{"a stalled loop", func(r *rig) {
			r.polling <- struct{}{}
			r.loop()
		}, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			run(t, func(r *rig) {
				tc.start(r)
				var err error
				for i := 0; i < 100 && err == nil; i++ {
					r.pass(7 * time.Second)
					err = r.Alive(nil)
				}
				if (err == nil) != tc.want {
					r.t.Errorf("Alive answered %v", err)
				}
			})
		})
	}
}

func TestNamesWithoutAMachineAreForgotten(t *testing.T) {
	run(t, func(r *rig) {
		r.want(r.delete(), backend.ErrNotFound)
		r.pass(forgetAfter + time.Second)
		r.list()
		if len(r.entries) != 0 {
			r.t.Errorf("%d names are still held", len(r.entries))
		}
	})
}
