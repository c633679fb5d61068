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

// applyPVCs adds the files' PersistentVolumeClaims (PVCs). It first binds the cluster's pending PVCs, which may wait for a volume in the files.
func (s *simulation) applyPVCs(pvcs []*corev1.PersistentVolumeClaim) {
	for _, pvc := range all[*corev1.PersistentVolumeClaim](s.store) {
		if pvc.Status.Phase == corev1.ClaimPending {
			s.bind(pvc)
		}
	}
	// PVCs that name their volume are bound first, so that no other PVC takes that volume.
	named, others := lo.FilterReject(pvcs, func(pvc *corev1.PersistentVolumeClaim, _ int) bool { return pvc.Spec.VolumeName != "" })
	for _, pvc := range slices.Concat(named, others) {
		s.addPVC(pvc.Namespace, pvc.Name, pvc.Spec)
	}
}

// addPVC adds a PersistentVolumeClaim. An existing PVC of that name is kept, because it may be bound to a volume in one zone.
func (s *simulation) addPVC(namespace, name string, spec corev1.PersistentVolumeClaimSpec) {
	if _, exists := find[*corev1.PersistentVolumeClaim](s.store, namespace, name); exists {
		return
	}
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
	if spec.StorageClassName == nil {
		pvc.Spec.StorageClassName = s.defaultClass()
	}
	if bound := s.bind(pvc); !bound && s.offline() {
		// Without a cluster, plan assumes that the volume or StorageClass that the PVC names exists, and suits any zone.
		pvc.Spec.VolumeName = ""
		if _, known := find[*storagev1.StorageClass](s.store, "", lo.FromPtr(spec.StorageClassName)); !known {
			pvc.Spec.StorageClassName = s.defaultClass()
		}
	}
	s.store.put(pvc)
}

func (s *simulation) defaultClass() *string {
	for _, class := range all[*storagev1.StorageClass](s.store) {
		if class.Annotations[defaultClassAnnotation] == "true" {
			return &class.Name
		}
	}
	return nil
}

// bind binds a PVC as the PersistentVolume controller would, and reports whether it found a volume.
func (s *simulation) bind(pvc *corev1.PersistentVolumeClaim) bool {
	pv := s.volumeFor(pvc)
	if pv == nil {
		return false
	}
	if pv.Spec.ClaimRef == nil {
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: pvc.Namespace, Name: pvc.Name}
	}
	pvc.Spec.VolumeName = pv.Name
	metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, volume.AnnBindCompleted, "yes")
	return true
}

func (s *simulation) volumeFor(pvc *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if pvc.Spec.VolumeName != "" {
		pv, _ := find[*corev1.PersistentVolume](s.store, "", pvc.Spec.VolumeName)
		return pv
	}
	usable := slices.DeleteFunc(all[*corev1.PersistentVolume](s.store), func(pv *corev1.PersistentVolume) bool { return !volume.CheckAccessModes(pvc, pv) })
	class, known := find[*storagev1.StorageClass](s.store, "", volume.GetPersistentVolumeClaimClass(pvc))
	delayed := known && lo.FromPtr(class.VolumeBindingMode) == storagev1.VolumeBindingWaitForFirstConsumer
	// FindMatchingVolume fails only for an invalid selector, which matches no volume.
	pv, _ := volume.FindMatchingVolume(pvc, usable, nil, nil, delayed, true)
	return pv
}

// provisionOnDemand makes every StorageClass wait for its first consumer, and must run after all binding. Core refuses a pod with an unbound PVC of an
// Immediate class, though a real cluster would bind that PVC in a moment.
func (s *simulation) provisionOnDemand() {
	for _, class := range all[*storagev1.StorageClass](s.store) {
		class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	}
}
