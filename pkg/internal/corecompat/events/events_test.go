package events_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	core "sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/events"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
)

func stored(e core.Event) corev1.Event { return corev1.Event{Reason: e.Reason, Message: e.Message} }

func TestCoreNamesTheNomineeInItsEvent(t *testing.T) {
	claim, node := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "gpu-a"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "aks-b"}}
	for want, event := range map[[2]string]core.Event{
		{"gpu-a", "aks-b"}: scheduling.NominatePodEvent(&corev1.Pod{}, node, claim),
		{"gpu-a", ""}:      scheduling.NominatePodEvent(&corev1.Pod{}, nil, claim),
		{"", "aks-b"}:      scheduling.NominatePodEvent(&corev1.Pod{}, node, nil),
	} {
		if claim, node := events.Nominee(stored(event)); !events.IsNomination(stored(event)) || [2]string{claim, node} != want {
			t.Errorf("%s %q gave %q and %q, want %q", event.Reason, event.Message, claim, node, want)
		}
	}
}

func TestCoreMarksItsSchedulingFailures(t *testing.T) {
	event := stored(scheduling.PodFailedToScheduleEvent(&corev1.Pod{}, errors.New("no room")))
	if !events.IsSchedulingFailure(event) || events.IsNomination(event) || events.ExceedsVolumeLimit(event) {
		t.Errorf("core's event %s %q is misread", event.Reason, event.Message)
	}
	if event.Message = "0/1 nodes are available"; events.IsSchedulingFailure(event) {
		t.Error("kube-scheduler's event is taken for core's")
	}
}

func TestCoreSaysWhenVolumesExceedEverySize(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("pool"), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "disks"}, Provisioner: "disk.example", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		for i := range in.Sizes {
			in.Sizes[i].VolumeLimits = map[string]int{"disk.example": 1}
		}
	})
	w.Submit(1, 0, 1, func(pod *corev1.Pod) {
		for _, name := range []string{"a", "b"} {
			w.Must(w.Client.Create(w.Ctx, &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("disks")},
			}))
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			}})
		}
	})
	results, err := w.Core.Schedule(w.Ctx)
	w.Must(err)
	results.Record(w.Ctx, w, w.Planner.Cluster)
	if len(w.Events) != 1 || !events.IsSchedulingFailure(stored(w.Events[0])) || !events.ExceedsVolumeLimit(stored(w.Events[0])) {
		t.Errorf("core published %+v", w.Events)
	}
}
