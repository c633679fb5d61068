package ipam

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/big"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/clock"
)

const (
	// leaseTime is how long Allocate reserves an address. By then, the host or the NodeClaim should report it through Observe.
	leaseTime = 10 * time.Minute
	// reuseDelay is how long a freed address is avoided, because other machines may still have its old MAC address cached.
	reuseDelay = 4 * time.Hour
)

// ErrFull means that the network has no free address.
var ErrFull = errors.New("no free address")

type lease struct {
	owner string
	until time.Time
}

// Allocator tracks the addresses in use and picks free ones. It is safe for concurrent use, and all networks share one, so they
// may overlap. It starts empty: call Observe for every source, such as a host or the list of Nodes, before the first Allocate.
type Allocator struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	sources map[string]map[netip.Addr]string
	leases  map[netip.Addr]lease
	// index has an entry for each address of each source, and for each lease.
	index ownerIndex
	// Nothing expires before nextExpiry, so expire can skip its scan until then.
	nextExpiry time.Time
	// freed records when a source or a lease last gave up each address. Entries are dropped after reuseDelay.
	freed map[netip.Addr]time.Time
}

// NewAllocator returns an Allocator that knows of no address.
func NewAllocator(c clock.PassiveClock) *Allocator {
	return &Allocator{
		clock:   c,
		sources: map[string]map[netip.Addr]string{},
		leases:  map[netip.Addr]lease{},
		index:   newOwnerIndex(),
		freed:   map[netip.Addr]time.Time{},
	}
}

// Observe replaces the addresses that a source reports as in use. Each maps to its owner, which may be empty. If a
// source cannot be read, do not call Observe for it, so that its addresses stay reserved.
func (a *Allocator) Observe(source string, inUse map[netip.Addr]string) {
	plain := make(map[netip.Addr]string, len(inUse))
	for addr, owner := range inUse {
		if addr.IsValid() {
			plain[addr.Unmap().WithZone("")] = owner
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	for addr, owner := range a.sources[source] {
		a.index.remove(addr, owner)
		if _, kept := plain[addr]; !kept {
			a.freed[addr] = a.clock.Now()
		}
	}
	for addr, owner := range plain {
		a.index.add(addr, owner)
	}
	if a.sources[source] = plain; len(plain) == 0 {
		delete(a.sources, source)
	}
}

// Forget drops a source, and so frees the addresses that only this source reported.
func (a *Allocator) Forget(source string) { a.Observe(source, nil) }

// Allocate returns the owner's address in the network, and picks one if the owner has none. The address stays
// reserved for leaseTime or until Release, even if no source reports it.
func (a *Allocator) Allocate(n Network, owner string) (netip.Addr, error) {
	if owner == "" {
		return netip.Addr{}, errors.New("an address needs an owner")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	addr := a.owned(n, owner)
	if !addr.IsValid() {
		addr = a.pick(n, owner)
	}
	if !addr.IsValid() {
		return addr, fmt.Errorf("%w from %s to %s", ErrFull, n.first, n.last)
	}
	if _, renewed := a.leases[addr]; !renewed {
		a.index.add(addr, owner)
	}
	a.leases[addr] = lease{owner, a.clock.Now().Add(leaseTime)}
	return addr, nil
}

// Release ends the owner's leases; call it when the machine is gone. An address that a source still reports stays in use.
func (a *Allocator) Release(owner string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	for _, addr := range slices.Clone(a.index.addresses[owner]) {
		if a.leases[addr].owner == owner {
			a.endLease(addr)
		}
	}
}

// Count returns how many addresses the network has to give out, at most 2³², and how many of those are in use.
func (a *Allocator) Count(n Network) (used, size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	for addr := range a.index.owners {
		if n.offers(addr) {
			used++
		}
	}
	return used, n.size()
}

func (a *Allocator) endLease(addr netip.Addr) {
	a.index.remove(addr, a.leases[addr].owner)
	delete(a.leases, addr)
	a.freed[addr] = a.clock.Now()
}

func (a *Allocator) expire() {
	now := a.clock.Now()
	if now.Before(a.nextExpiry) {
		return
	}
	// No lease or reuse delay that starts from now on can end sooner than this.
	a.nextExpiry = now.Add(leaseTime)
	ended := func(end time.Time) bool {
		if now.Before(end) {
			a.nextExpiry = lo.Earliest(a.nextExpiry, end)
		}
		return !now.Before(end)
	}
	for addr, l := range a.leases {
		if ended(l.until) {
			a.endLease(addr)
		}
	}
	maps.DeleteFunc(a.freed, func(_ netip.Addr, at time.Time) bool { return ended(at.Add(reuseDelay)) })
}

// owned returns the owner's current address, unless another owner has taken it too. It searches the whole subnet,
// so that a machine keeps its address when the user changes the range.
func (a *Allocator) owned(n Network, owner string) netip.Addr {
	usable := lo.Filter(a.index.addresses[owner], func(addr netip.Addr, _ int) bool {
		return n.isHost(addr) && !n.reserved[addr] && !a.index.contested(addr, owner)
	})
	leased := lo.Filter(usable, func(addr netip.Addr, _ int) bool { return lo.HasKey(a.leases, addr) })
	return lo.MinBy(lo.CoalesceSliceOrEmpty(leased, usable), netip.Addr.Less)
}

// pick returns a free address that was not freed recently or, failing that, the one freed longest ago. A restart forgets what
// was freed, so the search starts at a hash of the owner, which makes it unlikely to hit an address that was just in use.
func (a *Allocator) pick(n Network, owner string) netip.Addr {
	span := n.span()
	if span == 0 {
		return netip.Addr{}
	}
	var oldest netip.Addr
	addr := add(n.first, big.NewInt(int64(crc32.ChecksumIEEE([]byte(owner)))%span))
	for range span {
		if !n.reserved[addr] && len(a.index.owners[addr]) == 0 {
			at, recentlyFreed := a.freed[addr]
			if !recentlyFreed {
				return addr
			}
			if !oldest.IsValid() || at.Before(a.freed[oldest]) {
				oldest = addr
			}
		}
		if addr == n.last {
			addr = n.first
		} else {
			addr = addr.Next()
		}
	}
	return oldest
}
