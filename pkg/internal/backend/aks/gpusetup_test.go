package aks

import (
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func withMIG(profile string) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{MIGProfile: profile} }

func withSlices(n int32) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{TimeSlices: &n} }

func gpuSize(gpu v1alpha1.GPU, name string, reported int64) backend.Size {
	return catalog.Resolve(&spec{GPU: &gpu}, catalog.Cluster{}, catalog.ModePools).Size(catalog.SKU{Name: name, GPU: catalog.GPUOf(name, reported)}, catalog.PriceList{})
}

// The emulator derives a node's GPUs from the pool request alone, so it is an independent check of the prediction.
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
					req := r.request(size.Name, size.Name, catalog.NoZone, onDemand)
					req.Labels = lo.Assign(size.Labels, map[string]string{v1alpha1.LabelGPUPlugin: size.GPU.Plugin})
					launched[string(r.launch(req).ID)] = size
				}
			}
			if len(launched) < 6 {
				t.Fatalf("only %d GPU sizes are usable", len(launched))
			}
			r.finish()
			for machine, size := range launched {
				vm := r.vm(backend.Machine{ID: backend.MachineID(machine)})
				advertised, want := vm.Allocatable[size.GPU.Resource()], size.GPU.Count*tc.perCard
				equal(t, size.Name+": offered, advertised, predicted devices, devices",
					[]int64{size.GPU.Offered(), advertised.Value(), int64(len(size.Devices)), int64(len(vm.Devices))},
					lo.Ternary(tc.gpu.DRA, []int64{want, 0, want, want}, []int64{want, want, 0, 0}))
				checkDevices(t, size, vm)
			}
		})
	}
}

// checkDevices compares predicted devices with the VM's. Predicting too much would launch a node for a pod that cannot use it.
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

func TestFactsReachThePoolAndNotTheHash(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.class.Spec.GPU = &v1alpha1.GPU{DevicePlugin: "Managed"}
	before, sent := encode(r.Settings(r.class)), r.sentPools()
	r.class.Spec.GPU.AllowGRIDSizes, r.class.Spec.GPU.Sizes = true, []v1alpha1.GPUSize{{Name: t4, Manufacturer: "amd"}}
	equal(t, "settings", encode(r.Settings(r.class)), before)
	r.launch(r.request("a", t4, catalog.NoZone, onDemand))
	equal(t, "gpuProfile", encode(sent()["gpuProfile"]), `{"driver":"None"}`)

	r.class.Spec.GPU.Sharing = withMIG("MIG1g")
	equal(t, "sharing changes the settings", encode(r.Settings(r.class)) != before, true)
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
