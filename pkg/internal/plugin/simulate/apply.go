package simulate

import (
	"fmt"
	"reflect"

	"github.com/awslabs/operatorpkg/object"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	akscatalog "github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// applyObjects lays all but the workloads over the cluster's objects.
func (w *world) applyObjects() {
	var sets []*appsv1.DaemonSet
	var disks []*corev1.PersistentVolumeClaim
	for _, obj := range w.Manifests.Objects {
		obj = obj.DeepCopyObject().(client.Object)
		obj.SetUID(w.newUID())
		live := w.store.lookup(kindOf(obj), obj.GetNamespace(), obj.GetName())
		switch obj := obj.(type) {
		case *v1alpha1.AzureNodeClass:
			w.applyAzureClass(obj)
		case backend.NodeClass:
			// Only the platform could say what another spec has room for.
			if live != nil && !equality.Semantic.DeepDerivative(specOf(obj), specOf(live)) {
				w.note("%s %s is planned as the cluster has it, and not as the files do", object.GVK(obj).Kind, obj.GetName())
			}
		case *corev1.PersistentVolumeClaim:
			disks = append(disks, obj)
		case *corev1.PersistentVolume:
			// The cluster's may be bound.
			if obj.Status.Phase = corev1.VolumeAvailable; live == nil {
				w.store.put(obj)
			}
		case *resourcev1.ResourceClaim:
			if obj.Status = (resourcev1.ResourceClaimStatus{}); live == nil {
				w.store.put(obj)
			}
		case *appsv1.DaemonSet:
			sets = append(sets, obj)
		default:
			w.store.put(obj)
		}
	}
	// These depend on objects that may come later in the files.
	w.applyDisks(disks)
	for _, set := range sets {
		w.admit(set.Namespace, &set.Spec.Template.Spec)
		w.store.put(set)
	}
}

func specOf(class client.Object) any {
	return reflect.ValueOf(class).Elem().FieldByName("Spec").Interface()
}

func (w *world) applyAzureClass(class *v1alpha1.AzureNodeClass) {
	if live, ok := find[*v1alpha1.AzureNodeClass](w.store, "", class.Name); ok && equality.Semantic.DeepEqual(live.Spec, class.Spec) {
		return
	}
	if !w.offline() {
		w.note("the cluster does not have AzureNodeClass %s as the files do, so its pools are planned from the built-in %s, with no quota; "+
			"for your own sizes, prices and quota, create the class first", class.Name, akscatalog.ListPrices)
	}
	class.Status = v1alpha1.AzureNodeClass{}.Status
	w.store.put(class)
	w.catalog.addListed(class)
}

// assumeAKS gives an empty cluster what manifests for a real one take for granted.
func (w *world) assumeAKS() {
	w.store.put(&storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: "default", Annotations: map[string]string{defaultClassAnnotation: "true"}},
		Provisioner:       "disk.csi.azure.com",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	for _, kind := range []string{"gpu", "mig"} {
		selector := fmt.Sprintf("device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == '%s'", kind)
		w.store.put(&resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: kind + ".nvidia.com"},
			Spec:       resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: selector}}}},
		})
	}
}
