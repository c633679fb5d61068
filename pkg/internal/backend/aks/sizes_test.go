package aks

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// A node smaller than predicted may not hold the pod that it was bought for.
func TestPredictionsHoldOnNodes(t *testing.T) {
	t.Parallel()
	small, err := azuresim.LoadCatalog(tempFile(t, `size,family,vcpus,memory_mib,gpus_reported,architecture
Standard_B2ts_v2,b,2,2048,0,amd64
Standard_A2,a,2,3584,0,amd64
Standard_F2s_v2,f,2,4096,0,amd64
Standard_D2_v2,d,2,7168,0,amd64`), "")
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		catalog azuresim.Catalog
		spec    spec
	}{
		"defaults":       {},
		"small sizes":    {catalog: small},
		"ephemeral disk": {spec: spec{MaxPods: new(int32(30)), OSDisk: &v1alpha1.OSDisk{Type: "Ephemeral"}}},
		"largest disk":   {spec: spec{OSDisk: &v1alpha1.OSDisk{Type: "Ephemeral", SizeGB: new(int32(2040))}}},
		"all security":   {spec: spec{Security: &v1alpha1.Security{EncryptionAtHost: new(true), SecureBoot: new(true), VTPM: new(true)}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newColdRig(t, tc.catalog)
			r.class.Spec = tc.spec
			r.refresh()
			requests := map[string]backend.Request{}
			for i, size := range r.Inspect(r.class).Sizes {
				if size.Unusable == "" {
					o := size.Offerings[i%len(size.Offerings)]
					req := r.request(size.Name, size.Name, o.Zone, o.CapacityType)
					requests[string(r.launch(req).ID)] = req
				}
			}
			if len(requests) < 4 {
				t.Fatalf("only %d sizes are usable", len(requests))
			}
			r.finish()
			for name, req := range requests {
				checkPrediction(t, req, r.vm(backend.Machine{ID: backend.MachineID(name)}))
			}
		})
	}
}

var sometimesUnknown = []string{
	catalog.LabelStorageTier, "storagetier", catalog.LabelCPUs, catalog.LabelNetworkName, catalog.LabelNetworkGroup,
}

func checkPrediction(t *testing.T, req backend.Request, vm azuresim.VM) {
	t.Helper()
	size := req.Size
	for name, predicted := range size.Capacity {
		predicted.Sub(size.Reserved[name])
		predicted.Sub(size.Eviction[name])
		if actual := vm.Allocatable[name]; predicted.Cmp(actual) > 0 || predicted.AsApproximateFloat64() < 0.85*actual.AsApproximateFloat64() {
			t.Errorf("%s: predicted %s of %s, and the node has %s", size.Name, &predicted, name, &actual)
		}
	}
	gpus := vm.Allocatable[size.GPU.Resource()]
	equal(t, size.Name+" GPUs", size.GPU.Count, gpus.Value())
	for key, value := range lo.Assign(size.Labels, req.Offering.Labels, map[string]string{corev1.LabelArchStable: size.Arch, corev1.LabelTopologyZone: req.Offering.Zone}) {
		// The catalogue predicts an empty value for a label that it cannot be sure of, so skip those.
		if value != "" || !slices.Contains(sometimesUnknown, key) {
			equal(t, size.Name+" "+key, value, vm.Labels[key])
		}
	}
}
