package inventory

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

const (
	quick = 5 * time.Second
	idle  = time.Minute
	// name is the machine of the claim "a".
	name = "m-a"
)

// rig lives in a synctest bubble, whose fake clock also drives the timeouts of calls.
type rig struct {
	*Inventory
	t          *testing.T
	fake       *backendfake.Backend
	userFreeze string
}

// run starts with an inventory that has polled for some time, so no earlier leader's launch can still take effect.
func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, fake: backendfake.New(clock.RealClock{})}
		r.restart()
		r.list()
		r.pass(2 * maxLag)
		test(r)
	})
}

func (r *rig) restart() {
	r.Inventory = New(r.fake, clock.RealClock{}, Options{
		Poll: quick, IdlePoll: idle, MaxBackoff: 5 * time.Minute, UserFreeze: func(context.Context) string { return r.userFreeze },
	})
}

// pass moves the bubble's clock. It takes no real time.
func (r *rig) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// begin runs f until it blocks, and lets a moment pass.
func (r *rig) begin(f func()) {
	go f()
	r.pass(time.Millisecond)
}

func (r *rig) loop() { r.begin(func() { _ = r.Start(r.t.Context()) }) }

// list polls a moment after whatever came before.
func (r *rig) list() {
	<-time.After(time.Microsecond)
	_ = r.poll(r.t.Context(), 0)
}

// running gives the claim "a" a machine that the inventory knows.
func (r *rig) running() {
	r.fake.Put(backendfake.Running("a"))
	r.list()
	r.pass(maxLag)
}

func (r *rig) launch(claim string) error {
	_, err := r.Launch(r.t.Context(), backend.Request{Owner: backendfake.Running(claim).Owner})
	return err
}

func (r *rig) delete() error { return r.Delete(r.t.Context(), backendfake.Running("a")) }

func (r *rig) confirm() error {
	_, err := r.Confirm(r.t.Context(), name, 0)
	return err
}

func (r *rig) lagLists(d time.Duration) { r.fake.Turn(func(k *backendfake.Knobs) { k.ListLag = d }) }

func (r *rig) loseLaunches(delay time.Duration) {
	r.fake.Turn(func(k *backendfake.Knobs) { k.LoseLaunches, k.LaunchDelay = true, delay })
}

func (r *rig) want(got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("got the error %v, want %v", got, want)
	}
}

func (r *rig) wantFrozen(err error) {
	r.t.Helper()
	if _, ok := errors.AsType[*FrozenError](err); !ok {
		r.t.Fatalf("got the error %v, want a deletion freeze", err)
	}
}

// wantState takes the empty state for no machine.
func (r *rig) wantState(want backend.State) {
	r.t.Helper()
	if m, _ := r.Lookup(name); m.State != want {
		r.t.Fatalf("the machine is %q, want %q", m.State, want)
	}
}

func (r *rig) wantCalls(op backendfake.Op, want int) {
	r.t.Helper()
	if got := r.fake.Calls(op); got != want {
		r.t.Fatalf("%d %s calls, want %d", got, op, want)
	}
}
