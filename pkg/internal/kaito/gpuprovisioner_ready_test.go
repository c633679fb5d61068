package kaito

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestOnlyAReadyGPUProvisionerServesClaims(t *testing.T) {
	for _, tc := range []struct {
		program string
		ready   corev1.ConditionStatus
		want    bool
	}{{gpuProvisioner, corev1.ConditionTrue, true}, {gpuProvisioner, corev1.ConditionFalse, false}, {"other", corev1.ConditionTrue, false}} {
		pod := backendfake.Pod("p", &corev1.Node{})
		pod.Labels, pod.Status.Conditions = map[string]string{"app.kubernetes.io/name": tc.program}, []corev1.PodCondition{{Type: corev1.PodReady, Status: tc.ready}}
		if got := GPUProvisionerReady(t.Context(), testenv.New(t, pod).Client); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}
