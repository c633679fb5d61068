package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func mustParse(t *testing.T, c Config) Network {
	t.Helper()
	n, err := Parse(c)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// drain allocates until the network is full, and returns the addresses in order.
func drain(t *testing.T, a *Allocator, n Network) string {
	t.Helper()
	var all []netip.Addr
	for i := range 1000 {
		addr, err := a.Allocate(n, fmt.Sprint("drain-", i))
		if errors.Is(err, ErrFull) {
			slices.SortFunc(all, netip.Addr.Compare)
			return strings.Trim(fmt.Sprint(all), "[]")
		} else if err != nil {
			t.Fatal(err)
		}
		all = append(all, addr)
	}
	t.Fatal("the network never fills")
	return ""
}

func TestAddressesOnOffer(t *testing.T) {
	for name, tc := range map[string]struct {
		config Config
		want   string
	}{
		"no network or broadcast":     {Config{CIDR: "10.0.0.0/30"}, "10.0.0.1 10.0.0.2"},
		"host bits in the CIDR":       {Config{CIDR: "10.0.0.6/30"}, "10.0.0.5 10.0.0.6"},
		"point to point":              {Config{CIDR: "10.0.0.0/31", Gateway: "10.0.0.0"}, "10.0.0.1"},
		"one address":                 {Config{CIDR: "10.0.0.7/32"}, "10.0.0.7"},
		"a range of the whole subnet": {Config{CIDR: "10.0.0.0/30", Start: "10.0.0.0", End: "10.0.0.3"}, "10.0.0.1 10.0.0.2"},
		"a range of one":              {Config{CIDR: "10.0.0.0/24", Start: "9", End: "10.0.0.9"}, "10.0.0.9"},
		".255 and .0 inside a subnet": {Config{CIDR: "10.0.4.0/22", Start: "255", End: "257"}, "10.0.4.255 10.0.5.0 10.0.5.1"},
		"the end of IPv4":             {Config{CIDR: "255.255.255.252/30"}, "255.255.255.253 255.255.255.254"},
		"IPv6 has no broadcast":       {Config{CIDR: "fd00::/126"}, "fd00::1 fd00::2 fd00::3"},
		"IPv6 indexes are decimal":    {Config{CIDR: "fd00::/64", Start: "15", End: "16"}, "fd00::f fd00::10"},
		"far into a /48":              {Config{CIDR: "fd00::/48", Start: "fd00::1:ffff:ffff:ffff:ffff", End: "FD00:0:0:2::"}, "fd00::1:ffff:ffff:ffff:ffff fd00:0:0:2::"},
		"gateway, DNS and reserved": {
			Config{CIDR: "10.0.0.0/29", Gateway: "1", DNS: []string{"2", "192.0.2.53"}, Reserved: []string{"10.0.0.4", "4", "6", "7"}},
			"10.0.0.3 10.0.0.5",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := newAllocator()
			n := mustParse(t, tc.config)
			if got := drain(t, a, n); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
			if used, size := a.Count(n); used != size || int(size) != len(strings.Fields(tc.want)) {
				t.Errorf("counted %d of %d", used, size)
			}
		})
	}
}

func TestGatewayAndDNS(t *testing.T) {
	for want, c := range map[string]Config{
		"10.0.4.0/22 10.0.4.1 [10.0.5.0 192.0.2.53]": {CIDR: "10.0.5.9/22", Gateway: "1", DNS: []string{"256", "192.0.2.53"}},
		"fd00::/64 fe80::1 [fd00::35]":               {CIDR: "fd00::/64", Gateway: "fe80::1", DNS: []string{"53"}},
		"10.0.0.0/24 invalid IP []":                  {CIDR: "10.0.0.0/24"},
	} {
		n := mustParse(t, c)
		if got := fmt.Sprint(n.Prefix, n.Gateway, n.DNS); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	const v4 = "10.0.0.0/24"
	for want, c := range map[string]Config{
		`cidr: "10.0.0.0" is not a subnet`:                      {CIDR: "10.0.0.0"},
		"cidr: ::ffff:10.0.0.0/120 is IPv4 written as IPv6":     {CIDR: "::ffff:10.0.0.0/120"},
		"cidr: 0.0.0.0/0 is not a subnet for machines":          {CIDR: "0.0.0.0/0"},
		"cidr: 127.0.0.0/8 is not a subnet for machines":        {CIDR: "127.0.0.0/8"},
		"cidr: ff02::/64 is not a subnet for machines":          {CIDR: "ff02::/64"},
		"cidr: fe80::/64 is not a subnet for machines":          {CIDR: "fe80::/64"},
		"range.start: 10.0.1.1 lies outside 10.0.0.0/24":        {CIDR: v4, Start: "10.0.1.1"},
		"range.end: index 256 lies outside 10.0.0.0/24":         {CIDR: v4, End: "256"},
		"range.end: index 999999999999999999 lies outside":      {CIDR: v4, End: "999999999999999999"},
		"range: there is no host address from 9 to 8":           {CIDR: v4, Start: "9", End: "8"},
		"range: there is no host address from 255 to the end":   {CIDR: v4, Start: "255"},
		"range: every address from 10.0.0.1 to 10.0.0.2 is":     {CIDR: "10.0.0.0/30", Gateway: "1", DNS: []string{"2"}},
		"gateway: an index starts at 1":                         {CIDR: v4, Gateway: "0"},
		"gateway: 10.0.0.255 is the network or broadcast":       {CIDR: v4, Gateway: "255"},
		"gateway: 10.0.1.1 lies outside":                        {CIDR: v4, Gateway: "10.0.1.1"},
		"gateway: fe80::1 lies outside":                         {CIDR: v4, Gateway: "fe80::1"},
		`gateway: "fe80::1%eth0" is neither`:                    {CIDR: "fd00::/64", Gateway: "fe80::1%eth0"},
		`gateway: "-1" is neither`:                              {CIDR: v4, Gateway: "-1"},
		"dns[1]: 0.0.0.0 is not a machine's address":            {CIDR: v4, DNS: []string{"1", "0.0.0.0"}},
		`reserved[0]: "::ffff:10.0.0.1" is neither`:             {CIDR: v4, Reserved: []string{"::ffff:10.0.0.1"}},
		"reserved[1]: 192.0.2.1 lies outside 10.0.0.0/24":       {CIDR: v4, Reserved: []string{"1", "192.0.2.1"}},
		`reserved[0]: "10.0.0.1-10.0.0.9" is neither a plain I`: {CIDR: v4, Reserved: []string{"10.0.0.1-10.0.0.9"}},
	} {
		if _, err := Parse(c); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v gave %v, want %s", c, err, want)
		}
	}
}
