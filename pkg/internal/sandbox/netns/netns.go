// Package netns gives a child a network namespace of its own, and lets it open doors on its parent's loopback.
package netns

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
)

// Doors relays connections from the loopback of another namespace into this process's. Nothing goes the other way.
type Doors struct {
	// Outside is what Isolate returned.
	Outside *os.File

	mu sync.Mutex
	// listeners are outside, and are keyed by the address inside.
	listeners map[string]net.Listener
}

// Open returns the URL that leads from outside to one inside. URLs with the same host and port share a door.
func (d *Doors) Open(inside string) (string, error) {
	u, err := url.Parse(inside)
	if err != nil {
		return "", err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listeners[u.Host] == nil {
		listener, err := listenIn(d.Outside)
		if err != nil {
			return "", fmt.Errorf("listening outside the sandbox's network namespace: %w", err)
		}
		if d.listeners == nil {
			d.listeners = map[string]net.Listener{}
		}
		d.listeners[u.Host] = listener
		go relay(listener, u.Host)
	}
	u.Host = d.listeners[u.Host].Addr().String()
	return u.String(), nil
}

// Close stops taking connections.
func (d *Doors) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, listener := range d.listeners {
		_ = listener.Close()
	}
}

func relay(listener net.Listener, to string) {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outer.Close()
			inner, err := net.Dial("tcp", to)
			if err != nil {
				return
			}
			go func() {
				defer inner.Close()
				_, _ = io.Copy(inner, outer)
			}()
			_, _ = io.Copy(outer, inner)
		}()
	}
}
