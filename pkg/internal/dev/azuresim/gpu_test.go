package azuresim_test

import (
	"fmt"
	"testing"
)

func TestGPUsFollowThePoolAndItsLabels(t *testing.T) {
	const (
		twoA100  = "Standard_NC48ads_A100_v4"
		mig      = `"gpuInstanceProfile":"MIG2g"`
		managed  = `"gpuProfile":{"nvidia":{"managementMode":"Managed"}}`
		operator = `"gpuProfile":{"driver":"None"}`
		dra      = `"nodeLabels":{"joiner.dev/gpu-plugin":"dra","nvidia.com/gpu.deploy.device-plugin":"false"}`
	)
	label := func(key, value string) string { return fmt.Sprintf(`"nodeLabels":{"nvidia.com/%s":%q}`, key, value) }
	for name, tc := range map[string]struct {
		properties    string
		gpus, devices int
	}{
		"time slices":             {sized(twoA100, label("device-plugin.config", "time-slices-4")), 8, 0},
		"one time slice":          {sized(twoA100, label("device-plugin.config", "time-slices-1")), 0, 0},
		"managed takes no config": {sized(twoA100, managed, label("device-plugin.config", "time-slices-4")), 2, 0},
		"MIG":                     {sized(twoA100, mig, label("device-plugin.config", "mig-single")), 6, 0},
		"MIG without a strategy":  {sized(twoA100, mig), 2, 0},
		"a strategy without MIG":  {sized(twoA100, label("device-plugin.config", "mig-single")), 2, 0},
		"managed MIG":             {sized(twoA100, mig, managed), 6, 0},
		"MIG without a driver":    {sized(twoA100, mig, operator), 2, 0},
		"the operator's MIG":      {sized(twoA100, operator, label("mig.config", "all-1g.10gb")), 14, 0},
		"another card's profile":  {sized(twoA100, operator, label("mig.config", "all-1g.5gb")), 2, 0},
		"DRA":                     {sized(twoA100, dra), 0, 2},
		"DRA with MIG":            {sized(twoA100, mig, dra), 0, 6},
		"DRA without GPUs":        {sized(d2, dra), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", tc.properties)
			vm := e.vm("a")
			equal(t, "GPUs and devices", []int{gpus(vm), len(vm.Devices)}, []int{tc.gpus, tc.devices})
		})
	}
}
