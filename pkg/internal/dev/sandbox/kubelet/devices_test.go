package kubelet

import (
	"slices"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSliceFollowsTheDevices(t *testing.T) {
	w := newWorld(t)
	for _, want := range [][]string{nil, {"gpu-0", "gpu-1"}, {"gpu-0"}, nil} {
		w.vms[0].Devices = nil
		for _, name := range want {
			w.vms[0].Devices = append(w.vms[0].Devices, resourcev1.Device{Name: name})
		}
		w.settle()
		list, err := w.kube.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, slice := range list.Items {
			if *slice.Spec.NodeName != "node" || slice.OwnerReferences[0].Name != "node" {
				t.Errorf("the slice is not the Node's: %+v", slice)
			}
			for _, d := range slice.Spec.Devices {
				got = append(got, d.Name)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("published %v, want %v", got, want)
		}
	}
}
