package publish

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// ledger is a store that counts saves, and the different values among them.
type ledger struct {
	backend.Store
	err    error
	saves  int
	values map[string]bool
}

func (l *ledger) Save(_ context.Context, _ string, value []byte) error {
	if l.err == nil {
		l.saves++
		l.values[string(value)] = true
	}
	return l.err
}

func TestTheSnapshotChangesOnlyWithThePlatform(t *testing.T) {
	w, l := testenv.New(t, backendfake.Pool("general")), &ledger{values: map[string]bool{}}
	c := &Controller{Client: w.Client, Store: l, Platforms: platform.Set{w.Platform}, Clock: w.Time, Recheck: time.Minute}
	block := &backend.CapacityError{Cause: backend.Cause{Reason: backend.ReasonSoldOut}, For: 5 * time.Second}
	for _, step := range []struct {
		name          string
		change        func()
		saves, values int
	}{
		{"the start", func() {}, 1, 1},
		{"no change", func() {}, 1, 1},
		{"a recheck", func() { w.Time.Step(time.Minute) }, 2, 1},
		{"quota", func() { w.Fake.SetQuota("N", 1, 2) }, 3, 2},
		{"a block, with the store down", func() { _, l.err = w.Types.Avoid(block), backendfake.ErrOutage }, 3, 2},
		{"the store is back", func() { l.err = nil }, 4, 3},
		{"the block ends", func() { w.Time.Step(block.For) }, 5, 4},
	} {
		w.Time.Step(time.Second)
		step.change()
		if err := c.Publish(t.Context()); !errors.Is(err, l.err) || l.saves != step.saves || len(l.values) != step.values {
			t.Fatalf("%s: got %v, and %d saves of %d values; want %d of %d", step.name, err, l.saves, len(l.values), step.saves, step.values)
		}
	}
}
