// Package locks has mutexes that are found by name. It imports nothing of Joiner's.
package locks

import (
	"context"
	"fmt"
	"sync"
)

// Set is a set of named mutexes whose waiters give up when their context ends. Its zero value is ready for use.
type Set struct {
	// held maps each locked name to a channel that is closed on release.
	held sync.Map
}

// Acquire waits until it holds the mutex of that name. The caller must call release exactly once.
func (l *Set) Acquire(ctx context.Context, name string) (release func(), err error) {
	released := make(chan struct{})
	for {
		holder, taken := l.held.LoadOrStore(name, released)
		if !taken {
			return func() {
				l.held.Delete(name)
				close(released)
			}, nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for other work on %s, %w", name, ctx.Err())
		}
	}
}
