package process

import (
	"errors"
	"net"
	"net/netip"
)

const portAttempts = 5

// ErrPortTaken means that another process bound a port after freeAddrs picked it and before the child could.
var ErrPortTaken = errors.New("its port was taken")

// Listen binds a free loopback port.
func Listen() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

// freeAddrs returns n different loopback addresses that were free a moment ago.
func freeAddrs(n int) ([]netip.AddrPort, error) {
	addrs := make([]netip.AddrPort, n)
	for i := range addrs {
		l, err := Listen()
		if err != nil {
			return nil, err
		}
		defer l.Close() // Keep each port bound until all are picked, so that they differ.
		if addrs[i], err = netip.ParseAddrPort(l.Addr().String()); err != nil {
			return nil, err
		}
	}
	return addrs, nil
}

// WithFreeAddrs calls start with n free addresses. If start returns ErrPortTaken, it tries again with others.
func WithFreeAddrs(n int, start func([]netip.AddrPort) error) error {
	for attempt := 1; ; attempt++ {
		addrs, err := freeAddrs(n)
		if err != nil {
			return err
		}
		if err := start(addrs); !errors.Is(err, ErrPortTaken) || attempt == portAttempts {
			return err
		}
	}
}
