package inventory

import (
	"context"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestAClaimIsLaunchedOnce(t *testing.T) {
	run(t, func(r *rig) {
		release := r.fake.Hang(backendfake.Launch)
		r.begin(func() { _ = r.launch("a") })
		r.want(r.launch("a"), errBusy)
		release()
		r.pass(time.Second)
		r.want(r.launch("a"), nil)
		r.wantCalls(backendfake.Launch, 1)
	})
}

func TestNoLaunchFollowsADelete(t *testing.T) {
	for what, remove := range map[string]func(*rig){
		"before the launch": func(r *rig) { r.want(r.delete(), backend.ErrNotFound) },
		"under way": func(r *rig) {
			r.running()
			r.want(r.delete(), nil)
		},
		"by someone else": func(r *rig) {
			r.running()
			r.fake.SetState(name, backend.Deleting)
			r.list()
			r.fake.Remove(name)
			r.list()
		},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				remove(r)
				r.want(r.launch("a"), ErrDeleted)
				r.wantCalls(backendfake.Launch, 0)
			})
		})
	}
}

func TestOneDeleteIsInFlight(t *testing.T) {
	// A list that lags goes on showing the state from before the delete.
	for _, before := range []backend.State{backend.Running, backend.Creating, backend.Updating, backend.Failed} {
		t.Run(string(before), func(t *testing.T) {
			run(t, func(r *rig) {
				r.running()
				r.fake.SetState(name, before)
				r.pass(maxLag)
				r.lagLists(maxLag / 2)
				release := r.fake.Hang(backendfake.Delete)
				r.begin(func() { _ = r.delete() })
				r.want(r.delete(), nil)
				release()
				for range 30 {
					r.pass(quick)
					r.list()
					r.want(r.delete(), nil)
				}
				r.wantCalls(backendfake.Delete, 1)
			})
		})
	}
}

func TestADeleteEndsAsSoonAsTheMachineIsGone(t *testing.T) {
	run(t, func(r *rig) {
		r.restart()
		r.list()
		r.want(r.launch("a"), nil)
		r.want(r.delete(), nil)
		r.fake.Remove(name)
		r.list()
		r.want(r.delete(), backend.ErrNotFound)
	})
}

func TestAListAloneDoesNotEndADelete(t *testing.T) {
	run(t, func(r *rig) {
		r.lagLists(maxLag / 2)
		r.want(r.launch("a"), nil)
		r.want(r.delete(), nil)
		r.list()
		r.want(r.delete(), nil)
	})
}

func TestRefusedDeletesBackOff(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		r.fake.Fail(backendfake.ErrOutage, backendfake.Delete)
		var sentAt []int
		for second := range 200 {
			r.want(r.delete(), backendfake.ErrOutage)
			if r.fake.Calls(backendfake.Delete) > len(sentAt) {
				sentAt = append(sentAt, second)
			}
			r.pass(time.Second)
		}
		if diff := cmp.Diff([]int{0, 5, 15, 35, 75, 135, 195}, sentAt); diff != "" {
			r.t.Error(diff)
		}
		r.fake.Fail(nil, backendfake.Delete)
		r.pass(maxLag)
		r.want(r.delete(), nil)
		r.wantState(backend.Deleting)
	})
}

func TestADeleteThatFailsLaterIsSentAgain(t *testing.T) {
	run(t, func(r *rig) {
		r.running()
		r.want(r.delete(), nil)
		m := backendfake.Running("a")
		m.State, m.Failure = backend.Failed, backendfake.ErrOutage
		r.fake.Put(m)
		r.list()
		r.want(r.delete(), m.Failure)
		r.wantCalls(backendfake.Delete, 1)
		r.pass(quick)
		r.want(r.delete(), nil)
		r.wantCalls(backendfake.Delete, 2)
	})
}

func TestADeleteWaitsForALaunch(t *testing.T) {
	for what, launch := range map[string]func(*rig){
		"in flight": func(r *rig) {
			time.AfterFunc(maxLag/2, r.fake.Hang(backendfake.Launch))
			r.begin(func() { _ = r.launch("a") })
		},
		"with a lost answer": func(r *rig) {
			r.loseLaunches(maxLag / 2)
			r.want(r.launch("a"), backendfake.ErrOutage)
		},
		"from before a restart": func(r *rig) {
			r.loseLaunches(maxLag / 2)
			r.want(r.launch("a"), backendfake.ErrOutage)
			r.restart()
		},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				launch(r)
				for range maxLag / quick {
					r.want(r.delete(), nil)
					r.pass(quick)
				}
				r.wantCalls(backendfake.Delete, 1)
			})
		})
	}
}

func TestTheWaitForALaunchThatNeverTookEffectEnds(t *testing.T) {
	for what, tc := range map[string]struct{ launch, atOnce error }{
		"unanswered": {backendfake.ErrOutage, nil},
		"sold out":   {&backend.CapacityError{}, backend.ErrNotFound},
		"refused":    {&backend.ConfigError{}, backend.ErrNotFound},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				r.fake.Fail(tc.launch, backendfake.Launch)
				r.want(r.launch("a"), tc.launch)
				r.want(r.delete(), tc.atOnce)
				r.pass(maxLag + quick)
				r.want(r.delete(), backend.ErrNotFound)
			})
		})
	}
}

func TestNoUpdateOfAMachineThatIsGoing(t *testing.T) {
	for what, remove := range map[string]func(*rig){
		"own delete":     func(r *rig) { r.want(r.delete(), nil) },
		"someone else's": func(r *rig) { r.fake.SetState(name, backend.Deleting) },
		"gone":           func(r *rig) { r.fake.Remove(name) },
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(r *rig) {
				r.running()
				remove(r)
				r.list()
				r.want(r.Update(r.t.Context(), name, func(context.Context, backend.Machine) error { return nil }), errBusy)
			})
		})
	}
}
