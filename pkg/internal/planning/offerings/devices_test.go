package offerings

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestSharesAreAdvertised(t *testing.T) {
	shared := gpu()
	shared.GPU.Shares = 7
	it := newRig(t, shared).types(pool())[0]
	gpus := it.Allocatable()["nvidia.com/gpu"]
	got := []string{gpus.String(), it.Requirements[v1alpha1.LabelGPUDevices].Any(), it.Requirements[v1alpha1.LabelInstanceGPUCount].Any()}
	if diff := cmp.Diff([]string{"14", "14", "2"}, got); diff != "" {
		t.Errorf("resource, devices and cards (-want +got):\n%s", diff)
	}
}

func TestDevicesReplaceTheResource(t *testing.T) {
	size := gpu()
	for i, parent := range []string{"x", "x", "y"} {
		size.Devices = append(size.Devices, backend.Device{Name: fmt.Sprint(i), Groups: map[resourcev1.QualifiedName]string{"parentUUID": parent}})
	}
	it := newRig(t, size).types(pool())[0]
	if gpus, ok := it.Capacity["nvidia.com/gpu"]; ok {
		t.Errorf("the type also has %s nvidia.com/gpu", &gpus)
	}
	var got []string
	for _, template := range it.DynamicResources.ResourceSliceTemplates {
		got = append(got, fmt.Sprint(len(template.Devices), " of ", template.Driver.Value()))
	}
	for _, binding := range it.DynamicResources.AttributeBindings {
		got = append(got, fmt.Sprint(len(binding.Devices), " share ", binding.Attribute))
	}
	slices.Sort(got)
	if diff := cmp.Diff([]string{"1 share gpu.nvidia.com/parentUUID", "2 share gpu.nvidia.com/parentUUID", "3 of gpu.nvidia.com"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
