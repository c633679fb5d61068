// Package netns gives a child a network namespace of its own, and lets it open doors on its parent's loopback.
package netns

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"sync"

	"github.com/joiner-dev/joiner/pkg/internal/dev/relay"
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
		inside := u.Host
		go relay.Serve(listener, func() (net.Conn, error) { return net.Dial("tcp", inside) })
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
