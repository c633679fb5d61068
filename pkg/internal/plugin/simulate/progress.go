package simulate

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/manifest"
)

// withProgress gives a Job or a Pod the status that it has in the cluster, since applying it again does not run it again.
// One that asks for something else can only be deleted and made anew, as a hook is each time.
func (w *world) withProgress(m manifest.Workload) manifest.Workload {
	if notes := m.GetAnnotations(); notes["helm.sh/hook"] != "" || notes["argocd.argoproj.io/hook"] != "" {
		return m
	}
	spec := m.Template.Spec.DeepCopy()
	w.admit(m.GetNamespace(), spec)
	applied := m.DeepCopyObject().(client.Object)
	switch obj := applied.(type) {
	case *corev1.Pod:
		live := w.finished[client.ObjectKeyFromObject(obj)]
		if live == nil || !requestsTheSame(live, *spec) {
			return m
		}
		obj.Status = live.Status
	case *batchv1.Job:
		live, exists := find[*batchv1.Job](w.store, obj.Namespace, obj.Name)
		if !exists || !w.isSameJob(live, obj, *spec) {
			return m
		}
		obj.Status = live.Status
	default:
		return m
	}
	now, _ := manifest.WorkloadOf(applied)
	now.Source = m.Source
	return now
}

// isSameJob takes the admitted spec of the file's pods. It passes over node selectors, which Kueue adds to.
func (w *world) isSameJob(live, file *batchv1.Job, spec corev1.PodSpec) bool {
	was, _ := manifest.WorkloadOf(live)
	w.admit(live.Namespace, &was.Template.Spec)
	return requestsTheSame(&corev1.Pod{Spec: was.Template.Spec}, spec) && equality.Semantic.DeepEqual(completionsOf(live), completionsOf(file))
}

// completionsOf has the API server's default.
func completionsOf(job *batchv1.Job) *int32 {
	if job.Spec.Completions == nil && job.Spec.Parallelism == nil {
		return new(int32(1))
	}
	return job.Spec.Completions
}
