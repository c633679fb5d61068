package scale

import (
	"fmt"
	"net/netip"
	"testing"

	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/ipam"
)

// BenchmarkScaleAllocator gives every node an address, and sees each on its host afterwards.
func BenchmarkScaleAllocator(b *testing.B) {
	const guestsOnHost = 20
	network, err := ipam.Parse(ipam.Config{CIDR: "10.0.0.0/19"})
	check(b, err)
	for _, nodes := range clusterSizes {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				a := ipam.NewAllocator(clock.RealClock{})
				for host := range nodes / guestsOnHost {
					held := map[netip.Addr]string{}
					for guest := range guestsOnHost {
						owner := fmt.Sprint(host, "/", guest)
						addr, err := a.Allocate(network, owner)
						check(b, err)
						held[addr] = owner
						a.Observe(fmt.Sprint(host), held)
					}
				}
				if used, _ := a.Count(network); used != int64(nodes) {
					b.Fatalf("%d addresses are in use, want %d", used, nodes)
				}
			}
		})
	}
}
