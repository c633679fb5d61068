package libvirt

import (
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestAMachineHasAPriceWithoutItsClass(t *testing.T) {
	g := guest{ours: true, ownership: ownershipMetadata{Class: "lab", Shape: shape{Name: "s", CPUs: 4}}}
	g.Name = "joiner-a"
	b, m := New(Config{}, nil), backend.Machine{ID: backend.MachineID(g.Name)}
	b.hosts["host"] = &host{guests: []guest{g}}
	b.classes = map[string]*v1alpha1.LibvirtNodeClass{"lab": {Spec: v1alpha1.LibvirtNodeClassSpec{Price: &v1alpha1.LibvirtPrice{CPU: "0.5"}}}}
	if got := b.Price(m); got != 2 {
		t.Errorf("with its class it costs %v, want 2", got)
	}
	delete(b.classes, "lab")
	if got := b.Price(m); got != 0.04 {
		t.Errorf("without its class it costs %v, want the default of 0.04", got)
	}
	if got := b.Price(backend.Machine{ID: "joiner-gone"}); got != 0 {
		t.Errorf("a machine that no host has costs %v", got)
	}
}
