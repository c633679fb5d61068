package catalog

import (
	"reflect"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	d4, t4    = "Standard_D4s_v5", "Standard_NC4as_T4_v3"
	providers = "/subscriptions/s/resourceGroups/g/providers/"
	subnets   = providers + "Microsoft.Network/virtualNetworks/vnet/subnets/"
)

type spec = v1alpha1.AzureNodeClassSpec

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func withMIG(profile string) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{MIGProfile: profile} }

func withSlices(n int32) *v1alpha1.GPUSharing { return &v1alpha1.GPUSharing{TimeSlices: &n} }

func gpuSize(gpu v1alpha1.GPU, name string, reported int64) backend.Size {
	return Resolve(&spec{GPU: &gpu}, Cluster{}, ModePools).Size(SKU{Name: name, GPU: GPUOf(name, reported)}, PriceList{})
}
