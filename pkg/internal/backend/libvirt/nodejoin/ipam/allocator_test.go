package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

var ip = netip.MustParseAddr

func newAllocator() (*Allocator, *clocktesting.FakeClock) {
	clock := clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	return NewAllocator(clock), clock
}

func mustAllocate(t *testing.T, a *Allocator, n Network, owner string) netip.Addr {
	t.Helper()
	addr, err := a.Allocate(n, owner)
	if err != nil {
		t.Fatal(err)
	}
	return addr
}

func TestWhatKeepsAnAddress(t *testing.T) {
	only := ip("10.0.0.1")
	n := mustParse(t, Config{CIDR: "10.0.0.1/32"})
	held := map[netip.Addr]string{only: "first"}
	type clock = *clocktesting.FakeClock
	for name, tc := range map[string]struct {
		then func(*Allocator, clock)
		free bool
	}{
		"a lease":                      {then: func(_ *Allocator, c clock) { c.Step(leaseTime - time.Second) }},
		"a lease that has run out":     {then: func(_ *Allocator, c clock) { c.Step(leaseTime) }, free: true},
		"a release":                    {then: func(a *Allocator, _ clock) { a.Release("first") }, free: true},
		"another's release":            {then: func(a *Allocator, _ clock) { a.Release("other") }},
		"a stale read during a lease":  {then: func(a *Allocator, _ clock) { a.Observe("host", held); a.Observe("host", nil) }},
		"a host unread for a month":    {then: func(a *Allocator, c clock) { a.Observe("host", held); c.Step(720 * time.Hour) }},
		"a release that no host shows": {then: func(a *Allocator, _ clock) { a.Observe("host", held); a.Release("first") }},
		"a forgotten host": {free: true, then: func(a *Allocator, _ clock) {
			a.Observe("host", held)
			a.Release("first")
			a.Forget("host")
		}},
		"a claim whose host is forgotten": {then: func(a *Allocator, _ clock) {
			a.Observe("host", held)
			a.Observe("claims", held)
			a.Release("first")
			a.Forget("host")
		}},
		"a stranger, written as IPv6": {then: func(a *Allocator, _ clock) {
			a.Release("first")
			a.Observe("nodes", map[netip.Addr]string{ip("::ffff:10.0.0.1"): "", {}: "invalid"})
		}},
		"a renewed lease": {then: func(a *Allocator, c clock) {
			c.Step(leaseTime - time.Second)
			mustAllocate(t, a, n, "first")
			c.Step(leaseTime - time.Second)
		}},
	} {
		a, clock := newAllocator()
		mustAllocate(t, a, n, "first")
		tc.then(a, clock)
		if addr, err := a.Allocate(n, "second"); tc.free && addr != only || !tc.free && !errors.Is(err, ErrFull) {
			t.Errorf("after %s, got %v, %v", name, addr, err)
		}
	}
}

func TestOwnerAfterRestart(t *testing.T) {
	const cidr = "10.0.0.0/24"
	had := ip("10.0.0.77")
	for name, tc := range map[string]struct {
		config Config
		host   map[netip.Addr]string
		keeps  bool
	}{
		"nothing changed":       {config: Config{CIDR: cidr}, keeps: true},
		"its host agrees":       {config: Config{CIDR: cidr}, host: map[netip.Addr]string{had: "owner"}, keeps: true},
		"the range moved":       {config: Config{CIDR: cidr, Start: "100"}, keeps: true},
		"the subnet moved":      {config: Config{CIDR: "10.0.1.0/24"}},
		"it is now reserved":    {config: Config{CIDR: cidr, Reserved: []string{"77"}}},
		"a stranger now has it": {config: Config{CIDR: cidr}, host: map[netip.Addr]string{had: "stranger"}},
	} {
		a, _ := newAllocator()
		a.Observe("claims", map[netip.Addr]string{had: "owner"})
		a.Observe("host", tc.host)
		if got := mustAllocate(t, a, mustParse(t, tc.config), "owner"); (got == had) != tc.keeps {
			t.Errorf("when %s, got %s", name, got)
		}
	}
}

func TestFreedAddressesAreUsedLastAndOldestFirst(t *testing.T) {
	a, clock := newAllocator()
	n := mustParse(t, Config{CIDR: "10.0.0.0/29"})
	var order []netip.Addr
	for i := range 18 {
		owner := fmt.Sprint("machine-", i)
		order = append(order, mustAllocate(t, a, n, owner))
		a.Release(owner)
		clock.Step(time.Minute)
		for j, earlier := range order[:i] {
			if (order[i] == earlier) != ((i-j)%6 == 0) {
				t.Fatalf("six addresses do not take turns: %v", order)
			}
		}
	}
}

func TestHugeSubnet(t *testing.T) {
	a, _ := newAllocator()
	n := mustParse(t, Config{CIDR: "fd00::/8", Gateway: "1"})
	addr := mustAllocate(t, a, n, "owner")
	if used, size := a.Count(n); used != 1 || size != 1<<32-1 || !n.Prefix.Contains(addr) {
		t.Errorf("got %s, and %d of %d", addr, used, size)
	}
}

func TestAllocateNeedsOwnerAndNetwork(t *testing.T) {
	a, _ := newAllocator()
	if addr, err := a.Allocate(mustParse(t, Config{CIDR: "10.0.0.0/24"}), ""); err == nil {
		t.Errorf("nobody got %s", addr)
	}
	if addr, err := a.Allocate(Network{}, "owner"); !errors.Is(err, ErrFull) {
		t.Errorf("no network gave %s, %v", addr, err)
	}
}

func TestTwentyRaceForFive(t *testing.T) {
	a, _ := newAllocator()
	n := mustParse(t, Config{CIDR: "10.0.0.0/29", Gateway: "1"})
	got := make([]netip.Addr, 20)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i], _ = a.Allocate(n, fmt.Sprint(i)) })
	}
	wg.Wait()
	times := map[netip.Addr]int{}
	for _, addr := range got {
		times[addr]++
	}
	if len(times) != 6 || times[netip.Addr{}] != 15 {
		t.Errorf("got %v", times)
	}
}
