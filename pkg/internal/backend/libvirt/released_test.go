package libvirt

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
)

// The file holds what version 0.1 wrote on the domain and the claim, for a minimal class and a full one. Never generate it again.
func TestDomainsOfTheFirstReleaseAreReadWhole(t *testing.T) {
	var released struct {
		Endpoint, CA string
		Domains      []struct {
			Spec                                        classSpec
			Name, Claim, ClassHash, Metadata, Placement string
		}
	}
	lo.Must0(json.Unmarshal(lo.Must(os.ReadFile("testdata/domains-0.1.json")), &released))
	for _, want := range released.Domains {
		b, class := New(Config{}, nil), &v1alpha1.LibvirtNodeClass{Spec: want.Spec}
		b.joins[endpointOf(class)] = joinData{cluster: bootstrap.Cluster{Endpoint: released.Endpoint, CA: []byte(released.CA)}}
		metadata := parseOwnershipMetadata(want.Metadata)
		m := metadata.machine(want.Name, backend.Running)
		var placement Placement
		lo.Must0(json.Unmarshal([]byte(want.Placement), &placement))

		got := []string{metadata.xml(), string(lo.Must(json.Marshal(placement))), nameOf(m.Owner.UID), m.Owner.Name, m.Build.ClassHash}
		if err := differs([]string{want.Metadata, want.Placement, want.Name, want.Claim, want.ClassHash}, got); err != nil {
			t.Errorf("%s: %v", want.Claim, err)
		}
		if drift, err := b.Drift(class, m); drift.Reason != "" || err != nil {
			t.Errorf("%s: got the drift %+v and %v", want.Claim, drift, err)
		}
	}
}
