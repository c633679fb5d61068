package bootstrap

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNetworkConfig(t *testing.T) {
	addr := netip.MustParseAddr
	for want, change := range map[string]func(*Node){
		"{type: static, address: 192.0.2.9/24, gateway: 192.0.2.1, dns_nameservers: [192.0.2.53]}": func(*Node) {},
		"{type: static, address: 192.0.2.9/24}":                                                    func(n *Node) { n.Gateway, n.DNS = netip.Addr{}, nil },
		"{type: dhcp4}":                                                                            func(n *Node) { n.Address = netip.Prefix{} },
		`{type: static6, address: "fd00::9/64", gateway: "fe80::1", dns_nameservers: ["fd00::"]}`: func(n *Node) {
			n.Address, n.Gateway, n.DNS = netip.MustParsePrefix("fd00::9/64"), addr("fe80::1"), []netip.Addr{addr("fd00::")}
		},
	} {
		in := newInput()
		change(&in.node)
		got := in.read(t, "network-config")
		equalYAML(t, "the network", got, `{version: 1, config: [{type: physical, name: eth0, mac_address: "52:54:00:12:34:56", subnets: [`+want+`]}]}`)
		if !strings.Contains(got, `"52:54:00:12:34:56"`) {
			t.Errorf("cloud-init would read the MAC address as a number in base 60:\n%s", got)
		}
	}
}

func TestNamesStayTextInMetaData(t *testing.T) {
	for _, name := range []string{"no", "null", "1e3", "0x10", "2030-01-01"} {
		in := newInput()
		in.node.Name = name
		equal(t, "the meta data", in.read(t, "meta-data"), fmt.Sprintf("instance-id: %q\nlocal-hostname: %[1]q\n", name))
	}
}

func TestSeedRefuses(t *testing.T) {
	for want, change := range map[string]func(*input){
		"needs an issued token":       func(in *input) { in.token = Token{} },
		"must have the form https://": func(in *input) { in.cluster.Endpoint = "http://192.0.2.1" },
		"parsing the cluster's CA":    func(in *input) { in.cluster.CA = nil },
		`node name "a b"`:             func(in *input) { in.node.Name = "a b" },
		`provider ID "a --v=9"`:       func(in *input) { in.node.ProviderID = "a --v=9" },
		`MAC address "5254.0012.3456`: func(in *input) { in.node.MAC = "5254.0012.3456" },
		`label "a" with value "b,c=d`: func(in *input) { in.node.Labels["a"] = "b,c=d" },
		`taint "$(a)"`:                func(in *input) { in.node.Taints[0].Key = "$(a)" },
		`the effect "Never" is none`:  func(in *input) { in.node.Taints[0].Effect = "Never" },
		"userData: line 1":            func(in *input) { in.userData = "packages: []" },
	} {
		in := newInput()
		change(&in)
		_, err := in.seed()
		if wantError(t, err, want); strings.Contains(fmt.Sprint(err), testSecret) {
			t.Errorf("the secret is in %v", err)
		}
	}
}

// The CRD limits lengths in characters. A character takes up to four bytes, and so does a single quote once it is shell-quoted.
func TestTheLargestClassFitsTheSeed(t *testing.T) {
	in := newInput()
	in.userData = "#!" + strings.Repeat("😀", 65534)
	in.join = customJoin(`{{range 4096}}` + strings.Repeat("'", maxScriptBytes/4096) + `{{end}}`)
	must(t, Check(in.join, in.userData))
	documents := in.documents(t)
	if documents[0].Text != in.userData || !strings.HasSuffix(documents[1].Text, "echo 'joiner: joined'\n") {
		t.Error("the seed is cut short")
	}
}

func TestTokenDoesNotPrint(t *testing.T) {
	in := newInput()
	printed := string(ok(json.Marshal(in.token)))
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		printed += fmt.Sprintf(verb+verb+verb, in.token, &in.token, in)
	}
	if strings.Contains(printed, testSecret) {
		t.Error(printed)
	}
}

func TestLabelsThatAKubeletMaySet(t *testing.T) {
	for key, want := range map[string]bool{
		"team": true, "kubernetes.io": true, "karpenter.sh/nodepool": true, "notkubernetes.io/a": true,
		corev1.LabelInstanceTypeStable: true, corev1.LabelTopologyZone: true, "x.kubelet.kubernetes.io/a": true,
		"node-role.kubernetes.io/gpu": false, "node-restriction.kubernetes.io/a": false, "kubernetes.io/role": false, "x.k8s.io/a": false,
	} {
		equal(t, key, kubeletMaySet(key), want)
	}
}

func TestTheSmallestAndLargestShapesHaveRoomForPods(t *testing.T) {
	for _, shape := range [][3]int64{{1, 1024, 4 << 30}, {255, 64 << 20, 1 << 50}} {
		k, capacity := KubeletFor(shape[0], shape[1], shape[2])
		for name, whole := range map[corev1.ResourceName]int64{
			corev1.ResourceCPU: shape[0], corev1.ResourceMemory: shape[1] * mib, corev1.ResourceEphemeralStorage: shape[2],
		} {
			left := capacity[name]
			left.Sub(k.Reserved[name])
			left.Sub(k.Eviction[name])
			if share := left.AsApproximateFloat64() / float64(whole); share < 0.45 || share >= 1 {
				t.Errorf("%v leaves pods %.2f of its %s", shape, share, name)
			}
		}
	}
}
