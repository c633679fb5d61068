package ipam

import (
	"net/netip"
	"slices"
)

// holdings says who has which address, both ways round. A pair counts as often as it was added.
type holdings struct {
	owners map[netip.Addr][]string
	// addresses leaves out the empty owner, who may have thousands and is never asked for.
	addresses map[string][]netip.Addr
}

func newHoldings() holdings {
	return holdings{owners: map[netip.Addr][]string{}, addresses: map[string][]netip.Addr{}}
}

func (h holdings) add(addr netip.Addr, owner string) {
	h.owners[addr] = append(h.owners[addr], owner)
	if owner != "" {
		h.addresses[owner] = append(h.addresses[owner], addr)
	}
}

func (h holdings) remove(addr netip.Addr, owner string) {
	removeOnce(h.owners, addr, owner)
	removeOnce(h.addresses, owner, addr)
}

// contested reports whether anyone but the owner has the address.
func (h holdings) contested(addr netip.Addr, owner string) bool {
	return slices.ContainsFunc(h.owners[addr], func(other string) bool { return other != owner })
}

func removeOnce[K, V comparable](m map[K][]V, key K, value V) {
	if i := slices.Index(m[key], value); i >= 0 {
		m[key] = slices.Delete(m[key], i, i+1)
	}
	if len(m[key]) == 0 {
		delete(m, key)
	}
}
