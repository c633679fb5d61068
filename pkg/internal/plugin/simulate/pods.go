package simulate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/manifest"
)

// workload is one of the manifests', with the pods that applying it would create.
type workload struct {
	manifest.Workload
	// running counts the pods that the cluster has already, and that would stay.
	running int
	pods    []*corev1.Pod
}

type owner struct{ kind, namespace, name string }

// ownerOf names the workload that a live pod belongs to.
func ownerOf(pod *corev1.Pod) owner {
	ref := metav1.GetControllerOf(pod)
	if ref == nil {
		return owner{"Pod", pod.Namespace, pod.Name}
	}
	if name, ok := strings.CutSuffix(ref.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && ref.Kind == "ReplicaSet" {
		return owner{"Deployment", pod.Namespace, name}
	}
	return owner{ref.Kind, pod.Namespace, ref.Name}
}

// applyWorkloads stores the live pods that would stay, and makes the new ones.
func (w *world) applyWorkloads(live []*corev1.Pod) error {
	owned := lo.GroupBy(live, ownerOf)
	going := map[*corev1.Pod]bool{}
	total := 0
	for _, m := range w.Manifests.Workloads {
		m = w.withProgress(m)
		load := &workload{Workload: m}
		w.workloads = append(w.workloads, load)
		if m.Idle != "" {
			w.note("%s: %s %s %s, so it starts no machine", m.Source, m.Kind, m.GetName(), m.Idle)
			continue
		}
		if m.Queued {
			w.note("%s: %s %s is planned as if Kueue had admitted it", m.Source, m.Kind, m.GetName())
		}
		load.Template = *m.Template.DeepCopy()
		w.admit(m.GetNamespace(), &load.Template.Spec)

		old := lo.Filter(owned[owner{m.Kind, m.GetNamespace(), m.GetName()}], func(pod *corev1.Pod, _ int) bool { return pod.DeletionTimestamp.IsZero() })
		if m.Unscaled && len(old) > 0 {
			load.Pods = len(old)
		}
		staying := map[string]bool{}
		for _, pod := range old {
			if len(staying) < load.Pods && pod.Spec.NodeName != "" && asksTheSame(pod, load.Template.Spec) {
				staying[pod.Name] = true
			} else {
				going[pod] = true
			}
		}
		load.running = len(staying)
		// A workload without replicas may have more pods in the cluster than the files show.
		if total += load.Pods - load.running; total > manifest.MaxPods {
			return fmt.Errorf("%s: with %s %s, there are more than the limit of %d pods to place", m.Source, m.Kind, m.GetName(), manifest.MaxPods)
		}
		for i := 0; load.running+len(load.pods) < load.Pods; i++ {
			if name := podName(m, i); !staying[name] {
				load.pods = append(load.pods, w.newPod(load.Workload, name))
			}
		}
	}
	for _, pod := range live {
		if !going[pod] {
			w.store.put(pod)
		}
	}
	return nil
}

// asksTheSame reports whether a template's pod could take the very place of a live one.
func asksTheSame(live *corev1.Pod, spec corev1.PodSpec) bool {
	return requestsTheSame(live, spec) && equality.Semantic.DeepEqual(live.Spec.NodeSelector, spec.NodeSelector) && equality.Semantic.DeepEqual(live.Spec.Affinity, spec.Affinity)
}

// requestsTheSame passes over containers that only the live pod has, which a webhook may have added.
func requestsTheSame(live *corev1.Pod, spec corev1.PodSpec) bool {
	own := live.DeepCopy()
	foreign := func(c corev1.Container) bool {
		return !slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(s corev1.Container) bool { return s.Name == c.Name })
	}
	own.Spec.InitContainers, own.Spec.Containers = slices.DeleteFunc(own.Spec.InitContainers, foreign), slices.DeleteFunc(own.Spec.Containers, foreign)
	return equality.Semantic.DeepEqual(resources.RequestsForPods(own), resources.RequestsForPods(&corev1.Pod{Spec: spec})) &&
		equality.Semantic.DeepEqual(own.Spec.ResourceClaims, spec.ResourceClaims)
}

// podName is the real one where that can be known, since a StatefulSet's volumes are named after it.
func podName(m manifest.Workload, i int) string {
	switch obj := m.Object.(type) {
	case *corev1.Pod:
		return obj.Name
	case *appsv1.StatefulSet:
		return fmt.Sprintf("%s-%d", obj.Name, int(lo.FromPtr(obj.Spec.Ordinals).Start)+i)
	default:
		return fmt.Sprintf("%s-(%s %d)", m.GetName(), m.Kind, i+1)
	}
}

// newPod returns a pod that kube-scheduler has given up on. It stores the claims that controllers would make for it.
func (w *world) newPod(m manifest.Workload, name string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: m.GetNamespace(), Name: name, UID: w.newUID(), CreationTimestamp: metav1.NewTime(w.Clock.Now()),
			Labels: lo.Assign(m.Template.Labels), Annotations: m.Template.Annotations,
		},
		Spec: *m.Template.Spec.DeepCopy(),
		Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}},
	}
	if m.Kind == "Job" {
		// A Job's pods often keep together, or apart, by these.
		pod.Labels["job-name"], pod.Labels["batch.kubernetes.io/job-name"] = m.GetName(), m.GetName()
	}
	w.addVolumes(m, pod)
	w.addResourceClaims(pod)
	return pod
}

func (w *world) addVolumes(m manifest.Workload, pod *corev1.Pod) {
	if set, ok := m.Object.(*appsv1.StatefulSet); ok {
		for _, template := range set.Spec.VolumeClaimTemplates {
			name := template.Name + "-" + pod.Name
			w.addDisk(pod.Namespace, name, template.Spec)
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
				Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}},
			})
		}
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.Ephemeral != nil:
			w.addDisk(pod.Namespace, pod.Name+"-"+volume.Name, lo.FromPtr(volume.Ephemeral.VolumeClaimTemplate).Spec)
		case volume.PersistentVolumeClaim != nil && w.offline():
			// One that the files lack is taken to exist, and to suit any number of nodes.
			w.addDisk(pod.Namespace, volume.PersistentVolumeClaim.ClaimName,
				corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}})
		}
	}
}

func (w *world) addResourceClaims(pod *corev1.Pod) {
	for _, wanted := range pod.Spec.ResourceClaims {
		if wanted.ResourceClaimTemplateName == nil {
			continue
		}
		// Without its template, the claim has that name and does not exist, which core reports.
		name := *wanted.ResourceClaimTemplateName
		if template, ok := find[*resourcev1.ResourceClaimTemplate](w.store, pod.Namespace, name); ok {
			name = string(w.newUID())
			w.store.put(&resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name}, Spec: template.Spec.Spec})
		}
		pod.Status.ResourceClaimStatuses = append(pod.Status.ResourceClaimStatuses, corev1.PodResourceClaimStatus{Name: wanted.Name, ResourceClaimName: &name})
	}
}

// admit does what the API server's own admission does to a pod's requests and place.
func (w *world) admit(namespace string, spec *corev1.PodSpec) {
	for _, limits := range all[*corev1.LimitRange](w.store) {
		for _, item := range limits.Spec.Limits {
			if limits.Namespace != namespace || item.Type != corev1.LimitTypeContainer {
				continue
			}
			for _, c := range slices.Concat(lo.ToSlicePtr(spec.InitContainers), lo.ToSlicePtr(spec.Containers)) {
				// Each is the default of the next.
				c.Resources.Requests = lo.Assign(item.Min, item.Max, item.Default, item.DefaultRequest, c.Resources.Requests)
			}
		}
	}
	if class, ok := find[*nodev1.RuntimeClass](w.store, "", lo.FromPtr(spec.RuntimeClassName)); ok {
		spec.Overhead = lo.FromPtr(class.Overhead).PodFixed
		spec.NodeSelector = lo.Assign(spec.NodeSelector, lo.FromPtr(class.Scheduling).NodeSelector)
		spec.Tolerations = append(spec.Tolerations, lo.FromPtr(class.Scheduling).Tolerations...)
	}
	if w.TolerateExtendedResources {
		spec.Tolerations = append(spec.Tolerations, extendedTolerations(*spec)...)
	}
}

func extendedTolerations(spec corev1.PodSpec) []corev1.Toleration {
	var tolerations []corev1.Toleration
	for _, name := range slices.Sorted(slices.Values(lo.Keys(resources.RequestsForPods(&corev1.Pod{Spec: spec})))) {
		if strings.Contains(string(name), "/") {
			tolerations = append(tolerations, corev1.Toleration{Key: string(name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		}
	}
	return tolerations
}
