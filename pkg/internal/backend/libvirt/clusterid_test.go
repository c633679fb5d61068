package libvirt

import (
	"errors"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

// If the back end returned ErrNotFound, core would delete the NodeClaim and leave a running guest that nothing reports.
func TestAMachineOfAnEarlierClusterIDIsForeignAndNotMissing(t *testing.T) {
	t.Parallel()
	r := newRig(t, libvirtd.Options{})
	p := r.start()
	m := p.running("old", "a")
	p.stop()

	r.cluster.id = "another"
	p = r.start()
	_, getErr := p.Get(t.Context(), m.ID)
	_, launchErr := p.Launch(t.Context(), r.request("old", "a"))
	for call, err := range map[string]error{"Get": getErr, "Launch": launchErr, "Delete": p.Delete(t.Context(), m)} {
		if !errors.Is(err, backend.ErrForeign) {
			t.Errorf("%s = %v", call, err)
		}
	}
	if domains := r.hosts[0].domains(); len(domains) != 1 {
		t.Errorf("the host has %d domains", len(domains))
	}
}
