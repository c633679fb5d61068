package aks

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestBatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, refused := time.Now(), errors.New("refused")
		sent := map[time.Duration][]backend.MachineID{}
		b := newBatcher(func(_ context.Context, names []backend.MachineID) map[backend.MachineID]error {
			sent[time.Since(start)] = names
			return map[backend.MachineID]error{"c": refused}
		})
		want := func(ctx context.Context, name backend.MachineID, want error) {
			if err := b.do(ctx, name); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
		want(t.Context(), "a", nil)

		impatient, cancel := context.WithTimeout(t.Context(), batchGap/2)
		defer cancel()
		var callers sync.WaitGroup
		callers.Go(func() { want(impatient, "d", context.DeadlineExceeded) })
		synctest.Wait()
		callers.Go(func() { want(t.Context(), "b", nil) })
		callers.Go(func() { want(t.Context(), "b", nil) })
		callers.Go(func() { want(t.Context(), "c", refused) })
		callers.Wait()
		equal(t, "batches", sent, map[time.Duration][]backend.MachineID{0: {"a"}, batchGap: {"b", "c"}})
	})
}
