package aks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func withMIG(profile string) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{MIGProfile: profile} }

func withSlices(n int32) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{TimeSlices: &n} }

func gpuSize(gpu v1alpha1.GPU, name string, reported int64) backend.Size {
	return resolve(&spec{GPU: &gpu}, cluster{}, ModePools).size(sku{name: name, gpu: gpuOf(name, reported)}, priceList{})
}

// The emulator works out a node's GPUs from the pool alone.
func TestSharedGPUsAreAsPredicted(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		gpu v1alpha1.GPU
		// perCard is the number of devices that each GPU must give.
		perCard int64
	}{
		"time slices":          {v1alpha1.GPU{Sharing: withSlices(4)}, 4},
		"operator time slices": {v1alpha1.GPU{Driver: "None", Sharing: withSlices(10)}, 10},
		"MIG1g":                {v1alpha1.GPU{Sharing: withMIG("MIG1g")}, 7},
		"managed MIG2g":        {v1alpha1.GPU{DevicePlugin: "Managed", Sharing: withMIG("MIG2g")}, 3},
		"operator MIG3g":       {v1alpha1.GPU{Driver: "None", Sharing: withMIG("MIG3g")}, 2},
		"DRA":                  {v1alpha1.GPU{DRA: true}, 1},
		"DRA MIG1g":            {v1alpha1.GPU{DRA: true, Sharing: withMIG("MIG1g")}, 7},
		"DRA operator MIG4g":   {v1alpha1.GPU{DRA: true, Driver: "None", Sharing: withMIG("MIG4g")}, 1},
		"DRA MIG7g":            {v1alpha1.GPU{DRA: true, Sharing: withMIG("MIG7g")}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.class.Spec.GPU = &tc.gpu
			launched := map[string]backend.Size{}
			for _, size := range r.Inspect(r.class).Sizes {
				if size.Unusable == "" && size.GPU.Count > 0 {
					req := r.request(size.Name, size.Name, noZone, onDemand)
					req.Labels = lo.Assign(size.Labels, map[string]string{v1alpha1.LabelGPUPlugin: size.GPU.Plugin})
					launched[r.launch(req).ID] = size
				}
			}
			if len(launched) < 6 {
				t.Fatalf("only %d GPU sizes are usable", len(launched))
			}
			r.finish()
			for machine, size := range launched {
				vm := r.vm(backend.Machine{ID: machine})
				advertised, want := vm.Allocatable[size.GPU.Resource()], size.GPU.Count*tc.perCard
				equal(t, size.Name+": offered, advertised, predicted devices, devices",
					[]int64{size.GPU.Offered(), advertised.Value(), int64(len(size.Devices)), int64(len(vm.Devices))},
					lo.Ternary(tc.gpu.DRA, []int64{want, 0, want, want}, []int64{want, want, 0, 0}))
				checkDevices(t, size, vm)
			}
		})
	}
}

// A template that promises more than the device has would buy a node for a pod that cannot use it.
func checkDevices(t *testing.T, size backend.Size, vm azuresim.VM) {
	t.Helper()
	groups := map[string]string{}
	for i, predicted := range size.Devices[:min(len(size.Devices), len(vm.Devices))] {
		actual := vm.Devices[i]
		for name, value := range predicted.Attributes {
			if value.StringValue == nil || *value.StringValue != "" {
				equal(t, size.Name+" "+string(name), encode(value), encode(actual.Attributes[name]))
			}
		}
		for name, group := range predicted.Groups {
			key, value := string(name)+" of "+group, encode(actual.Attributes[name])
			if before, ok := groups[key]; value == "{}" || ok && before != value {
				t.Errorf("%s: %s is %s and %s", size.Name, key, before, value)
			}
			groups[key] = value
		}
		promised, has := predicted.Capacity["memory"].Value, actual.Capacity["memory"].Value
		if promised.Cmp(has) > 0 || promised.AsApproximateFloat64() < 0.9*has.AsApproximateFloat64() {
			t.Errorf("%s: predicted %s of memory, and the device has %s", size.Name, &promised, &has)
		}
	}
}

func TestGPUSizesThatAreLeftOut(t *testing.T) {
	const a10, amd, a100, unknown = "Standard_NV36ads_A10_v5", "Standard_ND96isr_MI300X_v5", "Standard_NC24ads_A100_v4", "Standard_ND200isr_X1_v9"
	facts := func(f v1alpha1.GPUSize) []v1alpha1.GPUSize { return []v1alpha1.GPUSize{f} }
	for _, tc := range []struct {
		gpu         v1alpha1.GPU
		size, cause string
	}{
		{v1alpha1.GPU{Sharing: withMIG("MIG1g")}, t4, "migProfile MIG1g"},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g")}, amd, "migProfile MIG1g"},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g")}, unknown, "migProfile MIG1g"},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g")}, "Standard_ND112asr_A100_v4", ""},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g"), DRA: true, Driver: "None"}, d4, ""},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g"), Sizes: facts(v1alpha1.GPUSize{Name: a100, MIG: new(false)})}, a100, "migProfile"},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g"), Sizes: facts(v1alpha1.GPUSize{Name: unknown, MIG: new(true)})}, unknown, ""},
		{v1alpha1.GPU{Sharing: withMIG("MIG1g"), DRA: true, Sizes: facts(v1alpha1.GPUSize{Name: unknown, MIG: new(true)})}, unknown, "memoryMiB"},
		{v1alpha1.GPU{Sharing: withSlices(2)}, amd, "timeSlices"},
		{v1alpha1.GPU{DRA: true}, amd, "gpu.dra"},
		{v1alpha1.GPU{}, a10, ""},
		{v1alpha1.GPU{Driver: "None"}, a10, "GRID"},
		{v1alpha1.GPU{Driver: "None"}, "Standard_NC128ds_xl_RTXPRO6000BSE_v6", "GRID"},
		{v1alpha1.GPU{Driver: "None"}, t4, ""},
		{v1alpha1.GPU{Driver: "None", AllowGRIDSizes: true}, a10, ""},
		{v1alpha1.GPU{Driver: "None", Sizes: facts(v1alpha1.GPUSize{Name: unknown, GRID: new(true)})}, unknown, "GRID"},
	} {
		got := gpuSize(tc.gpu, tc.size, lo.Ternary[int64](tc.size == d4, 0, 1)).Unusable
		if (got == "") != (tc.cause == "") || !strings.Contains(got, tc.cause) {
			t.Errorf("%s with %s: got %q, want %q", tc.size, encode(tc.gpu), got, tc.cause)
		}
	}
}

func TestUsersFactsWin(t *testing.T) {
	const unknown, unreported = "Standard_ND200isr_X1_v9", "Standard_ND96is_MI400X_v9"
	gpu := v1alpha1.GPU{Sizes: []v1alpha1.GPUSize{
		{Name: strings.ToLower(unknown), Model: "x1", MemoryMiB: new(int32(4096)), Fractional: new(true)},
		{Name: unreported, Count: new(int32(8))},
		{Name: t4, Count: new(int32(2))},
		{Name: "Standard_NX4_v1", Count: new(int32(0))},
	}}
	for _, tc := range []struct {
		size     string
		reported int64
		want     backend.GPU
	}{
		{unknown, 4, backend.GPU{Count: 4, Manufacturer: "nvidia", Name: "x1", MemoryMiB: 4096, Fractional: true, Plugin: "external"}},
		{"Standard_ND200isr_X2_v9", 4, backend.GPU{Count: 4, Manufacturer: "nvidia", Plugin: "external"}},
		{unreported, 0, backend.GPU{Count: 8, Manufacturer: "amd", Plugin: "operator"}},
		{t4, 1, backend.GPU{Count: 2, Manufacturer: "nvidia", Name: "t4", MemoryMiB: 16384, Plugin: "external"}},
		{"Standard_NX4_v1", 1, backend.GPU{}},
	} {
		equal(t, tc.size, gpuSize(gpu, tc.size, tc.reported).GPU, tc.want)
	}
}

func TestFactsReachThePoolAndNotTheHash(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.class.Spec.GPU = &v1alpha1.GPU{DevicePlugin: "Managed"}
	before, sent := encode(r.Settings(r.class)), r.sentPools()
	r.class.Spec.GPU.AllowGRIDSizes, r.class.Spec.GPU.Sizes = true, []v1alpha1.GPUSize{{Name: t4, Manufacturer: "amd"}}
	equal(t, "settings", encode(r.Settings(r.class)), before)
	r.launch(r.request("a", t4, noZone, onDemand))
	equal(t, "gpuProfile", encode(sent()["gpuProfile"]), `{"driver":"None"}`)

	r.class.Spec.GPU.Sharing = withMIG("MIG1g")
	equal(t, "sharing changes the settings", encode(r.Settings(r.class)) != before, true)
}

func TestMIGProfileNames(t *testing.T) {
	for size, want := range map[string]string{
		"Standard_ND96asr_v4":      "[1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb]",
		"Standard_NC40ads_H100_v5": "[1g.12gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb]",
		"Standard_ND96isr_H200_v5": "[1g.18gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb]",
	} {
		equal(t, size, fmt.Sprint(lo.Map([]string{"MIG1g", "MIG2g", "MIG3g", "MIG4g", "MIG7g"}, func(profile string, _ int) string {
			return strings.TrimPrefix(gpuSize(v1alpha1.GPU{Driver: "None", Sharing: withMIG(profile)}, size, 0).Labels[labelMIGConfig], "all-")
		})), want)
	}
}

func TestInfiniBandGoesByTheName(t *testing.T) {
	for size, want := range map[string]bool{
		"Standard_ND96isr_H100_v5": true, "Standard_NC24rs_v3": true, "Standard_HB120-16rs_v3": true,
		"Standard_ND96is_MI300X_v5": false, "Standard_D2_v2_Promo": false, t4: false,
	} {
		equal(t, size, gpuSize(v1alpha1.GPU{}, size, 0).InfiniBand, want)
	}
}

func TestRecordedMIGAndInfiniBand(t *testing.T) {
	for _, row := range recordedRows(t, "gpu-sizes.csv") {
		size := gpuSize(v1alpha1.GPU{Sharing: withMIG("MIG1g")}, row["size"], 0)
		equal(t, size.Name+" InfiniBand", size.InfiniBand, row["infiniband"] == "yes")
		if row["mig_capable"] != "unknown" {
			equal(t, size.Name+" MIG", size.GPU.Shares == 7, row["mig_capable"] == "yes")
		}
	}
}
