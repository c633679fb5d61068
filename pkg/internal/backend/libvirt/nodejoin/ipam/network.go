// Package ipam allocates node IP addresses. It keeps them in memory only, because the hosts and the cluster show
// which are in use. It may import none of Joiner's packages.
package ipam

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strconv"
)

// maxSpan caps the length of a range, so that counts of addresses cannot overflow in a large IPv6 subnet.
const maxSpan = 1 << 32

// Config is a network as the user wrote it. Each value but CIDR is an address, or a decimal index into the subnet.
type Config struct {
	CIDR, Start, End, Gateway string
	DNS, Reserved             []string
}

// Network is a subnet, and the part of it that may be given out.
type Network struct {
	Prefix netip.Prefix
	// Gateway is the zero Addr if there is none.
	Gateway netip.Addr
	DNS     []netip.Addr

	first, last netip.Addr
	reserved    map[netip.Addr]bool
}

// Parse validates a Config and returns its Network. Each error starts with the name of the field at fault.
func Parse(c Config) (Network, error) {
	prefix, err := parsePrefix(c.CIDR)
	if err != nil {
		return Network{}, fmt.Errorf("cidr: %w", err)
	}
	n := Network{Prefix: prefix, reserved: map[netip.Addr]bool{}}
	if err := n.setRange(c.Start, c.End); err != nil {
		return Network{}, err
	}
	if c.Gateway != "" {
		if n.Gateway, err = n.gateway(c.Gateway); err != nil {
			return Network{}, fmt.Errorf("gateway: %w", err)
		}
		n.reserved[n.Gateway] = true
	}
	for i, text := range c.DNS {
		addr, err := n.resolveServer(text)
		if err != nil {
			return Network{}, fmt.Errorf("dns[%d]: %w", i, err)
		}
		n.DNS, n.reserved[addr] = append(n.DNS, addr), true
	}
	for i, text := range c.Reserved {
		addr, err := n.resolveInSubnet(text)
		if err != nil {
			return Network{}, fmt.Errorf("reserved[%d]: %w", i, err)
		}
		n.reserved[addr] = true
	}
	if n.size() == 0 {
		return Network{}, fmt.Errorf("range: every address from %s to %s is the gateway, a name server or reserved", n.first, n.last)
	}
	return n, nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not a subnet such as 10.0.4.0/22", text)
	}
	if prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%s is IPv4 written as IPv6", text)
	}
	prefix = prefix.Masked()
	// IsGlobalUnicast is true for private ranges too. The kubelet rejects the other kinds of address as a node IP.
	if !prefix.Addr().IsGlobalUnicast() {
		return netip.Prefix{}, fmt.Errorf("%s is not a subnet for machines", prefix)
	}
	return prefix, nil
}

func (n *Network) setRange(start, end string) error {
	n.first, n.last = n.hosts()
	if start != "" {
		addr, err := n.resolveInSubnet(start)
		if err != nil {
			return fmt.Errorf("range.start: %w", err)
		}
		if n.first.Less(addr) {
			n.first = addr
		}
	}
	if end != "" {
		addr, err := n.resolveInSubnet(end)
		if err != nil {
			return fmt.Errorf("range.end: %w", err)
		}
		if addr.Less(n.last) {
			n.last = addr
		}
	}
	if n.last.Less(n.first) {
		return fmt.Errorf("range: there is no host address from %s to %s", cmp.Or(start, "the start"), cmp.Or(end, "the end"))
	}
	if limit := add(n.first, big.NewInt(maxSpan-1)); limit.IsValid() && limit.Less(n.last) {
		n.last = limit
	}
	return nil
}

// hosts returns the subnet's first and last host address. That excludes the network and IPv4 broadcast addresses, if it has them.
func (n Network) hosts() (first, last netip.Addr) {
	first = n.Prefix.Addr()
	hostBits, one := first.BitLen()-n.Prefix.Bits(), big.NewInt(1)
	count := new(big.Int).Lsh(one, uint(hostBits))
	last = add(first, count.Sub(count, one))
	switch {
	case hostBits <= 1:
		return first, last
	case first.Is4():
		return first.Next(), last.Prev()
	default:
		return first.Next(), last
	}
}

func (n Network) resolve(text string) (netip.Addr, error) {
	if index, err := strconv.ParseUint(text, 10, 64); err == nil {
		if index == 0 {
			return netip.Addr{}, errors.New("an index starts at 1")
		}
		addr := add(n.Prefix.Addr(), new(big.Int).SetUint64(index))
		if !n.Prefix.Contains(addr) {
			return netip.Addr{}, fmt.Errorf("index %d lies outside %s", index, n.Prefix)
		}
		return addr, nil
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" || addr.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%q is neither a plain IP address nor an index into the subnet", text)
	}
	return addr, nil
}

// resolveInSubnet resolves an address or index that must lie in the subnet.
func (n Network) resolveInSubnet(text string) (netip.Addr, error) {
	addr, err := n.resolve(text)
	if err == nil && !n.Prefix.Contains(addr) {
		err = fmt.Errorf("%s lies outside %s", addr, n.Prefix)
	}
	return addr, err
}

// resolveServer resolves the address of a gateway or a name server, which may lie outside the subnet.
func (n Network) resolveServer(text string) (netip.Addr, error) {
	addr, err := n.resolve(text)
	switch {
	case err != nil:
		return addr, err
	case addr.IsUnspecified() || addr.IsMulticast():
		return addr, fmt.Errorf("%s is not a machine's address", addr)
	case n.Prefix.Contains(addr) && !n.isHost(addr):
		return addr, fmt.Errorf("%s is the network or broadcast address of %s", addr, n.Prefix)
	}
	return addr, nil
}

func (n Network) gateway(text string) (netip.Addr, error) {
	addr, err := n.resolveServer(text)
	if err != nil || n.Prefix.Addr().Is6() && addr.Is6() && addr.IsLinkLocalUnicast() {
		return addr, err
	}
	return n.resolveInSubnet(text)
}

func (n Network) isHost(addr netip.Addr) bool {
	if !n.Prefix.Contains(addr) {
		return false
	}
	first, last := n.hosts()
	return between(first, addr, last)
}

// offers reports whether the address may be given to a new machine.
func (n Network) offers(addr netip.Addr) bool {
	return between(n.first, addr, n.last) && !n.reserved[addr]
}

// span is the length of the range, reserved addresses included.
func (n Network) span() int64 {
	if !n.first.IsValid() {
		return 0
	}
	return new(big.Int).Sub(number(n.last), number(n.first)).Int64() + 1
}

func (n Network) size() int64 {
	size := n.span()
	for addr := range n.reserved {
		if between(n.first, addr, n.last) {
			size--
		}
	}
	return size
}

func between(first, addr, last netip.Addr) bool { return !addr.Less(first) && !last.Less(addr) }

func number(addr netip.Addr) *big.Int { return new(big.Int).SetBytes(addr.AsSlice()) }

// add returns addr plus offset, or the zero Addr if the sum overflows the address family.
func add(addr netip.Addr, offset *big.Int) netip.Addr {
	sum := new(big.Int).Add(number(addr), offset)
	if sum.BitLen() > addr.BitLen() {
		return netip.Addr{}
	}
	addr, _ = netip.AddrFromSlice(sum.FillBytes(make([]byte, addr.BitLen()/8)))
	return addr
}
