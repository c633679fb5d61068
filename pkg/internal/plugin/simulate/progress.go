package simulate

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/manifest"
)

// withProgress gives a Job or a Pod its status from the cluster, because applying it again does not run it again. There are two exceptions, which count
// as new runs because they are recreated: an object whose requests have changed, and a Helm or Argo CD hook.
func (s *simulation) withProgress(m manifest.Workload) manifest.Workload {
	if annotations := m.GetAnnotations(); annotations["helm.sh/hook"] != "" || annotations["argocd.argoproj.io/hook"] != "" {
		return m
	}
	spec := m.Template.Spec.DeepCopy()
	s.admit(m.GetNamespace(), spec)
	applied := m.DeepCopyObject().(client.Object)
	switch obj := applied.(type) {
	case *corev1.Pod:
		live := s.finished[client.ObjectKeyFromObject(obj)]
		if live == nil || !requestsTheSame(live, *spec) {
			return m
		}
		obj.Status = live.Status
	case *batchv1.Job:
		live, exists := find[*batchv1.Job](s.store, obj.Namespace, obj.Name)
		if !exists || !s.isSameJob(live, obj, *spec) {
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

// isSameJob compares the cluster's Job with the file's. spec is the file's pod spec after admission. Kueue edits node selectors, so they are ignored.
func (s *simulation) isSameJob(live, file *batchv1.Job, spec corev1.PodSpec) bool {
	was, _ := manifest.WorkloadOf(live)
	s.admit(live.Namespace, &was.Template.Spec)
	return requestsTheSame(&corev1.Pod{Spec: was.Template.Spec}, spec) && equality.Semantic.DeepEqual(completionsOf(live), completionsOf(file))
}

// completionsOf returns a Job's completions, with the API server's default.
func completionsOf(job *batchv1.Job) *int32 {
	if job.Spec.Completions == nil && job.Spec.Parallelism == nil {
		return new(int32(1))
	}
	return job.Spec.Completions
}
