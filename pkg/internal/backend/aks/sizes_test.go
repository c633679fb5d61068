package aks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/akslabels"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// The figures are those of AKS's page on node resource reservations.
func TestReservations(t *testing.T) {
	for _, tc := range []struct {
		cpus, memoryGiB int64
		maxPods         int32
		cpu, memory     string
	}{
		{1, 8, 30, "60m", "650Mi"},
		{2, 4, 70, "100m", "1Gi"},
		{4, 16, 110, "140m", "2250Mi"},
		{8, 16, 250, "180m", "4Gi"},
		{16, 64, 250, "260m", "5050Mi"},
		{32, 128, 250, "420m", "5050Mi"},
		{64, 256, 10, "740m", "250Mi"},
	} {
		size := resolve(&spec{MaxPods: &tc.maxPods}, cluster{}, ModePools).size(sku{cpus: tc.cpus, memoryMiB: tc.memoryGiB << 10}, priceList{})
		got := []string{size.Reserved.Cpu().String(), size.Reserved.Memory().String(), size.Eviction.Memory().String()}
		equal(t, fmt.Sprint(tc), got, []string{tc.cpu, tc.memory, "100Mi"})
	}
}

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
					requests[r.launch(req).ID] = req
				}
			}
			if len(requests) < 4 {
				t.Fatalf("only %d sizes are usable", len(requests))
			}
			r.finish()
			for name, req := range requests {
				checkPrediction(t, req, r.vm(backend.Machine{ID: name}))
			}
		})
	}
}

var sometimesUnknown = []string{
	akslabels.StorageTier, "storagetier", akslabels.CPUs, akslabels.NetworkName, akslabels.NetworkGroup,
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
		// A label that is not certain is predicted to be absent.
		if value != "" || !slices.Contains(sometimesUnknown, key) {
			equal(t, size.Name+" "+key, value, vm.Labels[key])
		}
	}
}

func TestSizesThatCannotDoTheClassAreLeftOut(t *testing.T) {
	able := sku{arch: "amd64", encryptionAtHost: true, trustedLaunch: true, ephemeralGiB: 2900}
	plain, arm := sku{arch: "amd64", ephemeralGiB: 29}, sku{arch: "arm64", trustedLaunch: true}
	ephemeral := func(size *int32) spec { return spec{OSDisk: &v1alpha1.OSDisk{Type: "Ephemeral", SizeGB: size}} }
	for name, tc := range map[string]struct {
		spec   spec
		system security
		// usable is for able, plain and arm.
		usable [3]bool
	}{
		"nothing":               {usable: [3]bool{true, true, true}},
		"inherited encryption":  {system: security{encryptionAtHost: true}, usable: [3]bool{true}},
		"encryption turned off": {spec{Security: &v1alpha1.Security{EncryptionAtHost: new(false)}}, security{encryptionAtHost: true}, [3]bool{true, true, true}},
		"secure boot":           {system: security{secureBoot: true}, usable: [3]bool{true}},
		"vTPM":                  {system: security{vTPM: true}, usable: [3]bool{true}},
		"FIPS":                  {system: security{fips: true}, usable: [3]bool{true, true}},
		"FIPS on Azure Linux":   {spec{OSSKU: "AzureLinux3"}, security{fips: true}, [3]bool{true, true, true}},
		"ephemeral":             {spec: ephemeral(nil), usable: [3]bool{true}},
		"over Azure's limit":    {spec: ephemeral(new(int32(2041)))},
	} {
		p := resolve(&tc.spec, cluster{security: tc.system}, ModePools)
		equal(t, name, [3]bool{p.unusable(able) == "", p.unusable(plain) == "", p.unusable(arm) == ""}, tc.usable)
	}
}

func TestNetworks(t *testing.T) {
	const elsewhere = providers + "Microsoft.Network/virtualNetworks/other/subnets/a"
	flat := cluster{azureCNI: true, subnet: subnets + "system"}
	for name, tc := range map[string]struct {
		spec    spec
		cluster cluster
		maxPods int32
		problem bool
	}{
		"overlay":                    {spec{}, cluster{azureCNI: true, overlay: true}, 250, false},
		"kubenet":                    {spec{}, cluster{kubenet: true}, 110, false},
		"flat":                       {spec{SubnetID: subnets + "nodes"}, flat, 30, false},
		"pod subnet":                 {spec{PodSubnetID: subnets + "pods"}, flat, 110, false},
		"pod subnet and overlay":     {spec{PodSubnetID: subnets + "pods"}, cluster{azureCNI: true, overlay: true}, 110, true},
		"pod subnet, no node subnet": {spec{PodSubnetID: subnets + "pods"}, cluster{azureCNI: true}, 110, true},
		"pods elsewhere":             {spec{PodSubnetID: elsewhere}, flat, 110, true},
		"nodes elsewhere":            {spec{SubnetID: elsewhere}, flat, 30, true},
	} {
		p := resolve(&tc.spec, tc.cluster, ModePools)
		equal(t, name+": maxPods", p.maxPods, tc.maxPods)
		equal(t, name+": problem", p.networkProblem() != "", tc.problem)
	}
}

func TestGPUsOfUnknownAndMisreportedSizes(t *testing.T) {
	equal(t, "misreported", gpuOf("Standard_ND96isr_H100_v5", 12).Count, 8)
	equal(t, "new NVIDIA", gpuOf("Standard_ND200isr_X1_v9", 4), backend.GPU{Count: 4, Manufacturer: "nvidia"})
	equal(t, "new AMD", gpuOf("Standard_ND200isr_MI400X_v9", 8), backend.GPU{Count: 8, Manufacturer: "amd"})
}
