package libvirt

import (
	"context"
	"fmt"
	"sync"
)

// locks is a set of named mutexes that can be waited for under a context. They are taken
// in this order: a machine's, a connection's, a ledger's.
type locks struct {
	mu sync.Mutex
	// held has, for each name that is taken, a channel that closes on release.
	held map[string]chan struct{}
}

func (l *locks) acquire(ctx context.Context, name string) (release func(), err error) {
	for {
		l.mu.Lock()
		released, taken := l.held[name]
		if !taken {
			released = make(chan struct{})
			if l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			l.held[name] = released
		}
		l.mu.Unlock()
		if !taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, name)
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for other work on %s, %w", name, ctx.Err())
		}
	}
}
