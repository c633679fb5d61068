package simulate

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

// applyDisks adds the files' PersistentVolumeClaims, and binds those of the cluster that wait for one of the files' volumes.
func (w *world) applyDisks(disks []*corev1.PersistentVolumeClaim) {
	for _, disk := range all[*corev1.PersistentVolumeClaim](w.store) {
		if disk.Status.Phase == corev1.ClaimPending {
			w.bind(disk)
		}
	}
	// A claim that names its volume gets it before another can.
	named, others := lo.FilterReject(disks, func(disk *corev1.PersistentVolumeClaim, _ int) bool { return disk.Spec.VolumeName != "" })
	for _, disk := range slices.Concat(named, others) {
		w.addDisk(disk.Namespace, disk.Name, disk.Spec)
	}
}

// addDisk adds a PersistentVolumeClaim, unless there is one of that name: that may be bound to a zone.
func (w *world) addDisk(namespace, name string, spec corev1.PersistentVolumeClaimSpec) {
	if _, exists := find[*corev1.PersistentVolumeClaim](w.store, namespace, name); exists {
		return
	}
	disk := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
	if spec.StorageClassName == nil {
		disk.Spec.StorageClassName = w.defaultClass()
	}
	if bound := w.bind(disk); !bound && w.offline() {
		// Whatever volume or class it names is taken to exist, and to be anywhere.
		disk.Spec.VolumeName = ""
		if _, known := find[*storagev1.StorageClass](w.store, "", lo.FromPtr(spec.StorageClassName)); !known {
			disk.Spec.StorageClassName = w.defaultClass()
		}
	}
	w.store.put(disk)
}

func (w *world) defaultClass() *string {
	for _, class := range all[*storagev1.StorageClass](w.store) {
		if class.Annotations[defaultClassAnnotation] == "true" {
			return &class.Name
		}
	}
	return nil
}

// bind does what the PersistentVolume controller does, and reports whether there was a volume for the claim.
func (w *world) bind(disk *corev1.PersistentVolumeClaim) bool {
	pv := w.volumeFor(disk)
	if pv == nil {
		return false
	}
	if pv.Spec.ClaimRef == nil {
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: disk.Namespace, Name: disk.Name}
	}
	disk.Spec.VolumeName = pv.Name
	metav1.SetMetaDataAnnotation(&disk.ObjectMeta, volume.AnnBindCompleted, "yes")
	return true
}

func (w *world) volumeFor(disk *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if disk.Spec.VolumeName != "" {
		pv, _ := find[*corev1.PersistentVolume](w.store, "", disk.Spec.VolumeName)
		return pv
	}
	usable := slices.DeleteFunc(all[*corev1.PersistentVolume](w.store), func(pv *corev1.PersistentVolume) bool { return !volume.CheckAccessModes(disk, pv) })
	class, known := find[*storagev1.StorageClass](w.store, "", volume.GetPersistentVolumeClaimClass(disk))
	delayed := known && lo.FromPtr(class.VolumeBindingMode) == storagev1.VolumeBindingWaitForFirstConsumer
	// It fails only for a broken selector, which matches nothing.
	pv, _ := volume.FindMatchingVolume(disk, usable, nil, nil, delayed, true)
	return pv
}

// provisionOnDemand comes after all binding. Core would refuse a new claim of an Immediate class, which in truth has a volume in a moment.
func (w *world) provisionOnDemand() {
	for _, class := range all[*storagev1.StorageClass](w.store) {
		class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	}
}
