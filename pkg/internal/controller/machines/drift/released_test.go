package drift_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/drift"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
)

// The file holds what version 0.1 computed for each class. Never generate it again: a release
// that changes these hashes replaces every node of every user. Raise hashVersion instead.
func TestHashesAreThoseOfTheFirstRelease(t *testing.T) {
	var released []struct {
		Name, Kind, Fields, Hash string
		Class                    json.RawMessage
	}
	lo.Must0(json.Unmarshal(lo.Must(os.ReadFile("testdata/hashes-0.1.json")), &released))
	backends := map[string]backend.Backend{"AzureNodeClass": &aks.Backend{}, "KaitoNodeClass": &kaito.Backend{}, "LibvirtNodeClass": &libvirt.Backend{}}
	for _, want := range released {
		b := backends[want.Kind]
		class := b.NewNodeClass()
		lo.Must0(json.Unmarshal(want.Class, class))
		if got := drift.FieldsOf(b, class); got.Hash() != want.Hash || got.String() != want.Fields {
			t.Errorf("a %s %s has the hash %s of %s, and had %s of %s", want.Name, want.Kind, got.Hash(), got, want.Hash, want.Fields)
		}
	}
}
