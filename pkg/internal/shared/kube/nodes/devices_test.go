package nodes_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func TestNodeIsHeldToItsResourceSlices(t *testing.T) {
	const nvidia = "gpu.nvidia.com"
	type slice struct {
		node, driver   string
		generation, of int64
		devices        int
	}
	for name, tc := range map[string]struct {
		slices []slice
		want   string
	}{
		"none":                {nil, "0 of 4 devices of gpu.nvidia.com"},
		"all":                 {[]slice{{"node-a", nvidia, 1, 1, 4}}, ""},
		"all, in two slices":  {[]slice{{"node-a", nvidia, 1, 2, 2}, {"node-a", nvidia, 1, 2, 2}}, ""},
		"too few":             {[]slice{{"node-a", nvidia, 1, 1, 3}}, "3 of 4 devices of gpu.nvidia.com"},
		"an incomplete pool":  {[]slice{{"node-a", nvidia, 1, 2, 4}}, "0 of 4 devices of gpu.nvidia.com"},
		"an older generation": {[]slice{{"node-a", nvidia, 1, 1, 4}, {"node-a", nvidia, 2, 1, 1}}, "1 of 4 devices of gpu.nvidia.com"},
		"those of others":     {[]slice{{"node-b", nvidia, 1, 1, 4}, {"node-a", "dra.net", 1, 1, 4}}, "0 of 4 devices of gpu.nvidia.com"},
	} {
		var objects []client.Object
		for i, s := range tc.slices {
			object := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
				Driver: s.driver, NodeName: &s.node, Devices: make([]resourcev1.Device, s.devices),
				Pool: resourcev1.ResourcePool{Name: s.node, Generation: s.generation, ResourceSliceCount: s.of},
			}}
			object.Name = fmt.Sprint("slice-", i)
			objects = append(objects, object)
		}
		claim := backendfake.Claim("a")
		claim.Labels = map[string]string{v1alpha1.LabelGPUPlugin: "dra", v1alpha1.LabelGPUDevices: "4", v1alpha1.LabelInstanceGPUManufacturer: "nvidia"}
		lacks, err := nodes.MissingDevices(t.Context(), testenv.Client(objects...), claim, backendfake.Node("a", corev1.ConditionTrue))
		if got := strings.Join(lacks, ", "); got != tc.want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, tc.want)
		}
	}
}

func TestUnsharedGPUPointsToThePluginsConfiguration(t *testing.T) {
	claim, node := backendfake.Claim("a"), backendfake.Node("a", corev1.ConditionTrue)
	claim.Labels = map[string]string{v1alpha1.LabelInstanceGPUCount: "1", v1alpha1.LabelGPUDevices: "4"}
	claim.Status.Allocatable, node.Status.Allocatable = backendfake.Resources("nvidia.com/gpu", "4"), backendfake.Resources("nvidia.com/gpu", "1")
	lacks, err := nodes.MissingDevices(t.Context(), testenv.Client(), claim, node)
	if fmt.Sprint(lacks) != "[1 of 4 nvidia.com/gpu]" || err != nil || !strings.Contains(nodes.DeviceRemedy(claim), "configuration for shared GPUs") {
		t.Errorf("got %v and %v, with the remedy %q", lacks, err, nodes.DeviceRemedy(claim))
	}
}
