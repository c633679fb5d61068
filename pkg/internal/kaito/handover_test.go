package kaito

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func podWith(image string, change func(*corev1.Pod)) *corev1.Pod {
	pod := backendfake.Pod("other", &corev1.Node{})
	pod.Spec.Containers = []corev1.Container{{Image: image}}
	change(pod)
	return pod
}

func TestWhichPodsAreGPUProvisioner(t *testing.T) {
	const image = "registry.example:443/aks/kaito/gpu-provisioner:0.4.3"
	deleted := func(ago time.Duration) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Finalizers, p.DeletionTimestamp = []string{"test/keep"}, new(metav1.NewTime(backendfake.Epoch.Add(-ago)))
		}
	}
	for name, tc := range map[string]struct {
		pod     *corev1.Pod
		running bool
	}{
		"its image":         {podWith(image+"@sha256:00", func(*corev1.Pod) {}), true},
		"its chart's label": {podWith("mirror/a", func(p *corev1.Pod) { p.Labels = map[string]string{"app.kubernetes.io/name": gpuProvisioner} }), true},
		"a longer name":     {podWith("gpu-provisioner-docs:1", func(p *corev1.Pod) { p.GenerateName = "gpu-provisioner-docs-5d8f-" }), false},
		"starting":          {podWith(image, func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }), true},
		"stopping":          {podWith(image, deleted(0)), true},
		"on a dead node":    {podWith(image, deleted(time.Hour)), false},
		"evicted":           {podWith(image, func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }), false},
	} {
		pods := fake.NewClientBuilder().WithObjects(tc.pod).WithIndex(tc.pod, ProgramField, IndexProgram).Build()
		if g := (&GPUProvisioner{Pods: pods, Clock: testenv.New(t).Time}); g.Running() != tc.running {
			t.Errorf("%s: running = %t", name, !tc.running)
		}
	}
}

func TestClaimsAreTakenOverOnceAfterGPUProvisionerHasGone(t *testing.T) {
	claim, node, pod := ownClaim("a"), backendfake.Node("a", corev1.ConditionTrue), podWith(gpuProvisioner, func(*corev1.Pod) {})
	node.Labels = claim.Labels
	w, pods := testenv.New(t, claim, node), fake.NewClientBuilder().WithIndex(pod, ProgramField, IndexProgram).Build()
	var forgotten []string
	c := &Handover{Env: w.Env, GPUProvisioner: &GPUProvisioner{Pods: pods, Clock: w.Time, Linger: 15 * time.Second}, Forget: func(name string) { forgotten = append(forgotten, name) }}
	pass := func(when string, wait time.Duration, wantWrites bool) {
		t.Helper()
		w.Exists(claim)
		w.Exists(node)
		claimBefore, nodeBefore := claim.ResourceVersion, node.ResourceVersion
		w.Pass(wait)
		w.Must(c.Sync(t.Context()))
		if !w.Exists(claim) || !w.Exists(node) || (claim.ResourceVersion != claimBefore) != wantWrites || (node.ResourceVersion != nodeBefore) != wantWrites {
			t.Errorf("%s: the claim has %v, and the Node %v", when, claim.Annotations, node.Annotations)
		}
	}
	pass("without gpu-provisioner", 0, false)
	wantSaid(t, w, "")

	w.Must(pods.Create(t.Context(), pod))
	pass("while it runs", time.Second, false)
	wantSaid(t, w, "runs as pod default/other")
	if !slices.Equal(forgotten, []string{"a"}) {
		t.Errorf("core forgot %v", forgotten)
	}

	w.Must(pods.Delete(t.Context(), pod))
	pass("while it may be restarting", 10*time.Second, false)
	pass("once it has gone", 10*time.Second, true)
	pass("afterwards", time.Minute, false)
}
