package libvirt

import (
	"context"
	"fmt"
	"sync"
)

// locks is a set of named mutexes whose waiters give up when their context ends. To avoid deadlock, take
// them in this order: a machine's name, a host's URI, a host's UUID.
type locks struct {
	// held maps each locked name to a channel that is closed on release.
	held sync.Map
}

func (l *locks) acquire(ctx context.Context, name string) (release func(), err error) {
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
