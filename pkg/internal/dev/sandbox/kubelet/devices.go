package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// installDeviceClasses creates the DeviceClasses that the chart of NVIDIA's DRA driver would.
func installDeviceClasses(ctx context.Context, kube kubernetes.Interface) error {
	for _, kind := range []string{"gpu", "mig"} {
		selector := fmt.Sprintf("device.driver == '%s' && device.attributes['%[1]s'].type == '%s'", azuresim.DRADriver, kind)
		_, err := kube.ResourceV1().DeviceClasses().Create(ctx, &resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: kind + ".nvidia.com"},
			Spec:       resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: selector}}}},
		}, metav1.CreateOptions{})
		// Kubernetes before 1.34 has no such API.
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}

// syncResourceSlice keeps a Node's ResourceSlice equal to its VM's devices. The Node owns the slice, so both are deleted together.
func (s *nodeSyncer) syncResourceSlice(ctx context.Context, state *nodeState, node *corev1.Node, devices []resourcev1.Device) error {
	api, old := s.kube.ResourceV1().ResourceSlices(), state.slice
	if old != nil {
		if old.OwnerReferences[0].UID == node.UID && equality.Semantic.DeepEqual(old.Spec.Devices, devices) {
			return nil
		}
		if err := api.Delete(ctx, old.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		state.slice = nil
	}
	if len(devices) == 0 {
		return nil
	}
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:            node.Name + "-" + azuresim.DRADriver,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
		},
		Spec: resourcev1.ResourceSliceSpec{
			Driver:   azuresim.DRADriver,
			NodeName: new(node.Name),
			Pool:     resourcev1.ResourcePool{Name: node.Name, Generation: 1, ResourceSliceCount: 1},
			Devices:  devices,
		},
	}
	if _, err := api.Create(ctx, slice, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	state.slice = slice
	return nil
}
