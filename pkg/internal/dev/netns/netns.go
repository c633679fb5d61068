// Package netns starts a child in a network namespace of its own, and relays TCP connections between namespaces.
// It may import no package of this module.
package netns

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
)

// Relay connects each connection that the listener accepts to a new one from dial, until the listener is closed.
func Relay(listener net.Listener, dial func() (net.Conn, error)) {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outer.Close()
			inner, err := dial()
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

// Forwarder makes this process's servers reachable from the loopback of another namespace. No connection can be opened the other way.
type Forwarder struct {
	// Outside is the other namespace, as Isolate returned it.
	Outside *os.File

	mu sync.Mutex
	// listeners listen in Outside. Each is keyed by the address in this namespace that it forwards to.
	listeners map[string]net.Listener
}

// Expose returns a URL in Outside that leads to a URL in this namespace. URLs with the same host and port share a listener.
func (f *Forwarder) Expose(inside string) (string, error) {
	u, err := url.Parse(inside)
	if err != nil {
		return "", err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listeners[u.Host] == nil {
		listener, err := Within(f.Outside, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
		if err != nil {
			return "", fmt.Errorf("listening outside the sandbox's network namespace: %w", err)
		}
		if f.listeners == nil {
			f.listeners = map[string]net.Listener{}
		}
		f.listeners[u.Host] = listener
		inside := u.Host
		go Relay(listener, func() (net.Conn, error) { return net.Dial("tcp", inside) })
	}
	u.Host = f.listeners[u.Host].Addr().String()
	return u.String(), nil
}

// Close closes the listeners. Connections that are open stay open.
func (f *Forwarder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, listener := range f.listeners {
		_ = listener.Close()
	}
}
