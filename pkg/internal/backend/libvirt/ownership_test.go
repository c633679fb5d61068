package libvirt

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/domain"
)

// storedMetadata is the format that exists on users' hosts. Never edit it; add another case for a new format.
const storedMetadata = `<joiner:machine xmlns:joiner="https://joiner.dev/xmlns/libvirt/1" version="1">{"cluster":"c","claimUID":"u","claim":"gpu-x7k2p","phase":"started",
"class":"lab","classHash":"v1-1","host":"a","pool":"default",
"shape":{"name":"big","cpus":16,"memoryMiB":131072,"diskMiB":204800,"gpus":2,"gpuModel":"a100","gpuMemoryMiB":81920},
"image":"abc","join":"v1-1-2","address":"10.0.4.7/24","gateway":"10.0.4.1","dns":["10.0.4.2"],
"labels":{"team":"a&amp;b"},"taints":[{"key":"gpu","effect":"NoSchedule"}]}</joiner:machine>`

func TestStoredOwnershipMetadataIsReadWhole(t *testing.T) {
	want := ownershipMetadata{
		Cluster: "c", ClaimUID: "u", Claim: "gpu-x7k2p", Phase: phaseStarted, Class: "lab", ClassHash: "v1-1", Host: "a", Pool: "default",
		Shape: shape{Name: "big", CPUs: 16, MemoryMiB: 128 << 10, DiskMiB: 200 << 10, GPUs: 2, GPUModel: "a100", GPUMemoryMiB: 80 << 10},
		Image: "abc", Join: "v1-1-2", Address: netip.MustParsePrefix("10.0.4.7/24"), Gateway: netip.MustParseAddr("10.0.4.1"),
		DNS: []netip.Addr{netip.MustParseAddr("10.0.4.2")}, Labels: map[string]string{"team": "a&b"},
		Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}},
	}
	if got := parseOwnershipMetadata(storedMetadata); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	want.Labels["hostile"] = `"]]></machine><!-- &`
	if got := parseOwnershipMetadata(want.xml()); !reflect.DeepEqual(got, want) {
		t.Errorf("a mark came back as %+v", got)
	}
	for _, spoilt := range []string{"", "<machine>", `<machine version="1">{"cluster":"c","shape":7}</machine>`} {
		if got := parseOwnershipMetadata(spoilt); !reflect.DeepEqual(got, ownershipMetadata{}) {
			t.Errorf("%q was read as %+v", spoilt, got)
		}
	}
}

// Later releases use these values to find existing machines and to detect their drift.
func TestStoredNamesNeverChange(t *testing.T) {
	name := nameOf("0a0a0a0a-0000-4000-8000-00000000000a")
	placement := Placement{Host: "a", URI: "qemu+tls://a/system", SecretName: "tls", Shape: "big", Address: netip.MustParseAddr("10.0.4.7")}
	for _, pair := range [][2]string{
		{domain.Namespace, "https://joiner.dev/xmlns/libvirt/1"},
		{name, "joiner-b0dd5274cee1b5c5"},
		{uuidOf(name), "a34717b4-dab3-5c04-a287-c2845b6cdc4c"},
		{macOf(name), "52:55:02:e3:21:b1"},
		{diskOf("m") + " " + seedOf("m"), "m.qcow2 m-seed.img"},
		{(&Backend{clusterID: "c"}).imageName("abc"), "joiner-image-2e7d2c03-abc.qcow2"},
		{parseOwnershipMetadata(storedMetadata).Shape.String(), "big (16 CPUs, 128Gi, 200Gi disk, 2 a100 of 80Gi)"},
		{string(lo.Must(json.Marshal(placement))), `{"host":"a","uri":"qemu+tls://a/system","secretName":"tls","shape":"big","address":"10.0.4.7"}`},
	} {
		if pair[0] != pair[1] {
			t.Errorf("got %s, want %s", pair[0], pair[1])
		}
	}
}
