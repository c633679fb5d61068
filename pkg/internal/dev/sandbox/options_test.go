package sandbox

import (
	"strings"
	"testing"
	"time"
)

func TestFlagsOfTheOtherBackEndAreRefused(t *testing.T) {
	for _, tc := range []struct {
		want   string
		change func(*Options)
	}{
		{"the back ends are aks and libvirt", func(o *Options) { o.Backend = "gke" }},
		{"need --backend libvirt", func(o *Options) { o.NodeImage = "node.qcow2" }},
		{"need --backend libvirt", func(o *Options) { o.NoKVM = true }},
		{"the modes are pools and machines", func(o *Options) { o.Mode = "vms" }},
		{"need --backend aks", func(o *Options) { o.Backend, o.Mode = Libvirt, Machines }},
		{"need --backend aks", func(o *Options) { o.Backend, o.NoRateLimits = Libvirt, true }},
		{"need --backend aks", func(o *Options) { o.Backend, o.SKUs = Libvirt, "skus.json" }},
		{"need --backend aks", func(o *Options) { o.Backend, o.BootDelay = Libvirt, time.Minute }},
	} {
		opts := DefaultOptions()
		tc.change(&opts)
		if err := opts.validate(); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%+v: got %v, want %q", opts, err, tc.want)
		}
	}
}
