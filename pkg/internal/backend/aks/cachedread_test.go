package aks

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareOneRead(t *testing.T) {
	for _, want := range []error{nil, errors.New("down")} {
		synctest.Test(t, func(t *testing.T) {
			reads := 0
			f := newCachedRead("it", func(context.Context) (int, error) {
				time.Sleep(time.Second)
				reads++
				return reads, want
			}, func() {})
			for round := range 2 {
				var callers sync.WaitGroup
				for range 100 {
					callers.Go(func() {
						equal(t, "the error is the read's", errors.Is(errOf(f.getFresh(t.Context(), maxStateAge)), want), true)
					})
				}
				callers.Wait()
				equal(t, "reads", reads, round+1)
				time.Sleep(maxStateAge)
			}
		})
	}
}
