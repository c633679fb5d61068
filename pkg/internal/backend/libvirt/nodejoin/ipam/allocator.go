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
	// leaseTime covers a launch, from its address to the first read of a host that shows its machine.
	leaseTime = 10 * time.Minute
	// reuseDelay is how long a freed address is avoided, since neighbours may remember its last MAC address.
	reuseDelay = 4 * time.Hour
)

// ErrFull means that the network has no free address.
var ErrFull = errors.New("no free address")

type lease struct {
	owner string
	until time.Time
}

// Allocator knows every address in use. One serves the whole process, so that networks may overlap.
// It is safe for concurrent use. After a start, observe every source before the first Allocate.
type Allocator struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	sources map[string]map[netip.Addr]string
	leases  map[netip.Addr]lease
	// index has an entry for each address of each source, and for each lease.
	index ownerIndex
	// nextExpiry is a time before which no lease and no rest ends.
	nextExpiry time.Time
	// freed is when a source or a lease last let go of an address.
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

// Observe replaces what a source holds, by address and owner. The owner may be empty.
// Do not observe a source that cannot be read: it then keeps its addresses.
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

// Forget drops a source, and frees what it alone held.
func (a *Allocator) Forget(source string) { a.Observe(source, nil) }

// Allocate returns the owner's address in the network, picking one if it has none. The address is
// leased until Release, or for ten minutes from this call, whatever the sources show meanwhile.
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

// Release ends the owner's leases, once its machine is gone. An address that a source shows stays in use.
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
	// Whatever begins from now on lasts at least so long.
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

// owned looks in the whole subnet: a machine keeps its address when the range moves.
// It does not keep one that another has taken since.
func (a *Allocator) owned(n Network, owner string) netip.Addr {
	usable := lo.Filter(a.index.addresses[owner], func(addr netip.Addr, _ int) bool {
		return n.isHost(addr) && !n.reserved[addr] && !a.index.contested(addr, owner)
	})
	leased := lo.Filter(usable, func(addr netip.Addr, _ int) bool { return lo.HasKey(a.leases, addr) })
	return lo.MinBy(lo.CoalesceSliceOrEmpty(leased, usable), netip.Addr.Less)
}

// pick returns a free address that has rested, or else the one that has been free for longest. The search
// starts at a hash of the owner, so that a restart, which forgets what was freed, favours no address.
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
