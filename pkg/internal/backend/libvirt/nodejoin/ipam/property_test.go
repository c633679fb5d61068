package ipam

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"
)

// randomNetwork returns a small network, and works out what it offers by walking the subnet.
func randomNetwork(r *rand.Rand, base netip.Addr) (Config, map[netip.Addr]bool) {
	prefix := netip.PrefixFrom(base, base.BitLen()-2-r.IntN(4)).Masked()
	var all []netip.Addr
	for addr := prefix.Addr(); prefix.Contains(addr); addr = addr.Next() {
		all = append(all, addr)
	}
	spell := func(i int) string {
		if i > 0 && r.IntN(2) == 0 {
			return strconv.Itoa(i)
		}
		return all[i].String()
	}
	c, start, end := Config{CIDR: netip.PrefixFrom(base, prefix.Bits()).String()}, 0, len(all)-1
	if r.IntN(2) == 0 {
		start = r.IntN(len(all))
		end = start + r.IntN(len(all)-start)
		c.Start, c.End = spell(start), spell(end)
	}
	offered := map[netip.Addr]bool{}
	for i := max(start, 1); i <= end; i++ {
		if base.Is6() || i < len(all)-1 {
			offered[all[i]] = true
		}
	}
	takeHost := func() string {
		i := 1 + r.IntN(len(all)-2)
		delete(offered, all[i])
		return spell(i)
	}
	if r.IntN(2) == 0 {
		c.Gateway = takeHost()
	}
	for range r.IntN(2) {
		c.DNS = append(c.DNS, takeHost())
	}
	for range r.IntN(3) {
		c.Reserved = append(c.Reserved, takeHost())
	}
	return c, offered
}

func randomBase(r *rand.Rand) netip.Addr {
	if r.IntN(2) == 0 {
		return netip.AddrFrom4([4]byte{10, 0, byte(r.Uint32()), byte(r.Uint32())})
	}
	return netip.AddrFrom16([16]byte{0: 0xfd, 7: byte(r.Uint32()), 15: byte(r.Uint32())})
}

// Two networks overlap. Machines come and go, hosts go unread for long, and the controller restarts.
func TestNoAddressIsGivenTwiceOrLost(t *testing.T) {
	type machine struct {
		host string
		addr netip.Addr
	}
	type network struct {
		Network
		offered map[netip.Addr]bool
	}
	hosts := []string{"a", "b", "c"}
	var given, refused int
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		base := randomBase(r)
		var networks []network
		for len(networks) < 2 {
			c, offered := randomNetwork(r, base)
			n, err := Parse(c)
			if (err != nil) != (len(offered) == 0) {
				t.Fatalf("seed %d: %+v offers %v, and gave the error %v", seed, c, offered, err)
			} else if err == nil {
				networks = append(networks, network{n, offered})
			}
		}

		a, clock := newAllocator()
		machines := map[string]machine{}
		// The source "claims" reports every machine, and each host reports only its own machines.
		observe := func(source string) {
			held := map[netip.Addr]string{}
			for name, m := range machines {
				if source == m.host || source == "claims" {
					held[m.addr] = name
				}
			}
			a.Observe(source, held)
		}
		// unseen holds the hosts with a machine that no source has reported yet, so that only a lease reserves its address.
		unseen := map[string]bool{}
		for step := range 150 {
			n, host := networks[r.IntN(2)], hosts[r.IntN(len(hosts))]
			switch action := r.IntN(20); {
			case action < 9:
				name := fmt.Sprint("machine-", step)
				used, size := a.Count(n.Network)
				addr, err := a.Allocate(n.Network, name)
				if errors.Is(err, ErrFull) != (used == size) {
					t.Fatalf("seed %d: with %d of %d in use, got %v, %v", seed, used, size, addr, err)
				} else if err != nil {
					refused++
					continue
				}
				if again := mustAllocate(t, a, n.Network, name); !n.offered[addr] || again != addr {
					t.Fatalf("seed %d: got %s and then %s, of %v", seed, addr, again, n.offered)
				}
				for other, m := range machines {
					if m.addr == addr {
						t.Fatalf("seed %d: %s got the %s of %s", seed, name, addr, other)
					}
				}
				machines[name], unseen[host] = machine{host, addr}, true
				given++
			case action < 14 && len(machines) > 0:
				name := slices.Sorted(maps.Keys(machines))[r.IntN(len(machines))]
				delete(machines, name)
				a.Release(name)
			case action < 17:
				observe(host)
				delete(unseen, host)
			case action < 19:
				for host := range unseen {
					observe(host)
				}
				clear(unseen)
				clock.Step(time.Duration(r.Int64N(int64(2 * reuseDelay))))
			default:
				// No host has answered the new process yet.
				a = NewAllocator(clock)
				observe("claims")
			}
		}

		for _, source := range append(hosts, "claims") {
			observe(source)
		}
		n := networks[0]
		for _, m := range machines {
			delete(n.offered, m.addr)
		}
		want := fmt.Sprint(slices.SortedFunc(maps.Keys(n.offered), netip.Addr.Compare))
		if got := "[" + drain(t, a, n.Network) + "]"; got != want {
			t.Fatalf("seed %d: %s are left, want %s", seed, got, want)
		}
	}
	if given < 1000 || refused < 1000 {
		t.Errorf("the runs gave %d addresses and refused %d, which proves little", given, refused)
	}
}
