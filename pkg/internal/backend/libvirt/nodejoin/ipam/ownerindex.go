package ipam

import (
	"net/netip"
	"slices"
)

// ownerIndex maps addresses to owners and owners to addresses. A pair that was added twice must be removed twice.
type ownerIndex struct {
	owners map[netip.Addr][]string
	// addresses omits the empty owner, which may have thousands of addresses and is never looked up.
	addresses map[string][]netip.Addr
}

func newOwnerIndex() ownerIndex {
	return ownerIndex{owners: map[netip.Addr][]string{}, addresses: map[string][]netip.Addr{}}
}

func (index ownerIndex) add(addr netip.Addr, owner string) {
	index.owners[addr] = append(index.owners[addr], owner)
	if owner != "" {
		index.addresses[owner] = append(index.addresses[owner], addr)
	}
}

func (index ownerIndex) remove(addr netip.Addr, owner string) {
	removeOnce(index.owners, addr, owner)
	removeOnce(index.addresses, owner, addr)
}

// contested reports whether anyone but the owner has the address.
func (index ownerIndex) contested(addr netip.Addr, owner string) bool {
	return slices.ContainsFunc(index.owners[addr], func(other string) bool { return other != owner })
}

func removeOnce[K, V comparable](m map[K][]V, key K, value V) {
	if i := slices.Index(m[key], value); i >= 0 {
		m[key] = slices.Delete(m[key], i, i+1)
	}
	if len(m[key]) == 0 {
		delete(m, key)
	}
}
