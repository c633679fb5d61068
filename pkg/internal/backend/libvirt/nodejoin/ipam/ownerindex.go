package ipam

import (
	"net/netip"
	"slices"
)

// ownerIndex says who has which address, both ways round. A pair counts as often as it was added.
type ownerIndex struct {
	owners map[netip.Addr][]string
	// addresses leaves out the empty owner, who may have thousands and is never asked for.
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
