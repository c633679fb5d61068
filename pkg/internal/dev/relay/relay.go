// Package relay carries connections across the edge of a network namespace, for tests and the sandbox.
package relay

import (
	"io"
	"net"
)

// Serve joins each connection to one from dial, until the listener is closed.
func Serve(listener net.Listener, dial func() (net.Conn, error)) {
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
