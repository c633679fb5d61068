package inventory

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestNothingIsKnownBeforeTheFirstList(t *testing.T) {
	run(t, func(r *rig) {
		r.restart()
		_, err := r.Machines()
		r.want(err, ErrNotListed)
		r.want(r.launch("a"), ErrNotListed)
		r.want(r.SafeToAct(r.t.Context()), ErrNotListed)

		r.fake.Fail(backendfake.ErrOutage, backendfake.List)
		r.list()
		_, err = r.Machines()
		r.want(err, backendfake.ErrOutage)
		r.wantCalls(backendfake.Launch, 0)
	})
}

func TestALaunchOutlivesListsThatLag(t *testing.T) {
	for _, state := range []backend.State{backend.Creating, backend.Running} {
		t.Run(string(state), func(t *testing.T) {
			run(t, func(r *rig) {
				r.lagLists(time.Hour)
				m := backendfake.Running("a")
				m.State = state
				r.fake.Put(m)
				r.want(r.launch("a"), nil)
				r.pass(maxLag / 2)
				r.list()
				r.wantState(state)

				r.pass(maxLag)
				r.list()
				r.wantState("")
			})
		})
	}
}

func TestALaunchOutlivesAGetThatLags(t *testing.T) {
	run(t, func(r *rig) {
		r.want(r.launch("a"), nil)
		r.pass(time.Second)
		r.fake.Fail(backend.ErrNotFound, backendfake.Get)
		r.want(r.confirm(), nil)
		r.pass(maxLag)
		r.want(r.confirm(), backend.ErrNotFound)
	})
}

func TestAReadThatBeganBeforeAWriteIsOlderNews(t *testing.T) {
	reads := map[backendfake.Op]func(*rig){backendfake.List: (*rig).list, backendfake.Get: func(r *rig) { _ = r.confirm() }}
	for _, tc := range []struct {
		name          string
		before, write func(*rig)
		want          backend.State
	}{
		{"launch", func(*rig) {}, func(r *rig) { r.want(r.launch("a"), nil) }, backend.Creating},
		{"delete", (*rig).running, func(r *rig) { r.want(r.delete(), nil) }, backend.Deleting},
		{"delete that ends at once", (*rig).running, func(r *rig) {
			r.fake.Remove(name)
			r.want(r.delete(), backend.ErrNotFound)
		}, ""},
		{"update", (*rig).running, func(r *rig) {
			r.want(r.Update(r.t.Context(), name, func(context.Context, backend.Machine) error { return nil }), nil)
		}, backend.Updating},
	} {
		for op, read := range reads {
			t.Run(tc.name+"/"+string(op), func(t *testing.T) {
				run(t, func(r *rig) {
					tc.before(r)
					release := r.fake.Hang(op)
					r.begin(func() { read(r) })
					tc.write(r)
					release()
					r.pass(time.Second)
					r.wantState(tc.want)
				})
			})
		}
	}
}

func TestAListThatLagsRevivesNoMachine(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		r.lagLists(maxLag / 2)
		r.want(r.delete(), nil)
		r.list()
		r.wantState(backend.Deleting)

		r.fake.Remove(name)
		r.want(r.confirm(), backend.ErrNotFound)
		r.list()
		r.wantState("")
		r.want(r.delete(), backend.ErrNotFound)
	})
}

func TestAListDoesNotHideThatAMachineIsLost(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		r.fake.SetState(name, backend.Lost)
		r.want(r.confirm(), nil)
		r.list()
		r.wantState(backend.Lost)
	})
}

func TestAFailedReadIsNeverNotFound(t *testing.T) {
	for what, disturb := range map[string]func(*rig){
		"outage":  func(r *rig) { r.fake.Fail(backendfake.ErrOutage, backendfake.Get) },
		"foreign": func(r *rig) { r.fake.Fail(backend.ErrForeign, backendfake.Get) },
		"timeout": func(r *rig) { r.fake.Hang(backendfake.Get) },
		"launch in flight": func(r *rig) {
			r.t.Cleanup(r.fake.Hang(backendfake.Launch))
			r.begin(func() { _ = r.launch("a") })
		},
		"launch with a lost answer": func(r *rig) {
			r.loseLaunches(maxLag / 2)
			r.want(r.launch("a"), backendfake.ErrOutage)
		},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				disturb(r)
				_, checkErr := r.Check(r.t.Context(), name)
				for call, err := range map[string]error{"Check": checkErr, "Confirm": r.confirm(), "Reboot": r.Reboot(r.t.Context(), name, ""), "Delete": r.delete()} {
					if errors.Is(err, backend.ErrNotFound) || err == nil && call != "Delete" {
						r.t.Errorf("%s answered %v", call, err)
					}
				}
				r.wantCalls(backendfake.Delete, 0)
			})
		})
	}
}

func TestTheLastListOutlivesAnOutage(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		r.fake.Fail(backendfake.ErrOutage, backendfake.List, backendfake.Get)
		_, err := r.Check(r.t.Context(), name)
		r.want(err, nil)
		r.list()
		r.want(r.SafeToAct(r.t.Context()), backendfake.ErrOutage)
		machines, err := r.Machines()
		r.want(err, nil)
		if diff := cmp.Diff([]backend.Machine{backendfake.Running("a")}, machines); diff != "" {
			r.t.Error(diff)
		}
	})
}

func TestCheckAsksOnceInAnIdlePoll(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		for range 2 * idle / time.Second {
			_, err := r.Check(r.t.Context(), name)
			r.want(err, nil)
			r.pass(time.Second)
		}
		r.wantCalls(backendfake.Get, 2)
	})
}

func TestWatchersHearOfChangesOnly(t *testing.T) {
	run(t, func(r *rig) {
		var heard []backend.State
		r.Watch(func(m backend.Machine) { heard = append(heard, m.State) })
		r.want(r.launch("a"), nil)
		r.list()
		r.fake.SetState(name, backend.Running)
		r.list()
		r.pass(time.Hour)
		r.list()
		if got := r.TimeInState(name).Round(time.Second); got != time.Hour {
			r.t.Errorf("running for %s, want an hour", got)
		}
		r.fake.Remove(name)
		r.list()
		if diff := cmp.Diff([]backend.State{backend.Creating, backend.Running, backend.Running}, heard); diff != "" {
			r.t.Error(diff)
		}
	})
}
