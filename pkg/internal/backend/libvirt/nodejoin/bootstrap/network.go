package bootstrap

import (
	"net/netip"
	"strings"
)

// networkConfig is version 1 of cloud-init's network format, which cloud-init fully supports on every distribution.
type networkConfig struct {
	Version int    `json:"version"`
	Config  []link `json:"config"`
}

type link struct {
	Type string `json:"type"`
	// cloud-init renames the interface that has the MAC address to Name.
	Name    string   `json:"name"`
	MAC     string   `json:"mac_address"`
	Subnets []subnet `json:"subnets"`
}

type subnet struct {
	Type    string       `json:"type"`
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	DNS     []netip.Addr `json:"dns_nameservers,omitempty"`
}

func networkOf(n Node) networkConfig {
	s := subnet{Type: "static", Address: n.Address, Gateway: n.Gateway, DNS: n.DNS}
	switch {
	case !n.Address.IsValid():
		s = subnet{Type: "dhcp4"}
	case n.Address.Addr().Is6():
		s.Type = "static6"
	}
	return networkConfig{Version: 1, Config: []link{{Type: "physical", Name: "eth0", MAC: strings.ToLower(n.MAC), Subnets: []subnet{s}}}}
}
