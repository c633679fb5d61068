package instancetype

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backendfake"
)

// nodeStatus has no GPUs, as a node whose device plug-in has yet to run.
func nodeStatus(memory string) corev1.NodeStatus {
	return corev1.NodeStatus{
		Capacity:    backendfake.Resources("cpu", "4", "memory", "16000Mi", "ephemeral-storage", "100Gi", "pods", "110", "nvidia.com/gpu", "0"),
		Allocatable: backendfake.Resources("cpu", "3800m", "memory", memory, "ephemeral-storage", "80Gi", "pods", "110", "nvidia.com/gpu", "0"),
	}
}

func TestLearningKeepsTheLeastThatNodesHad(t *testing.T) {
	size := gpu()
	size.Capacity["example.com/nic"] = backendfake.Resources("n", "1")["n"]
	r := newRig(t, size)
	for _, step := range []struct{ reported, want string }{
		{"15500Mi", "15500Mi"}, {"14Gi", "14Gi"}, {"15Gi", "14Gi"}, {"0", "14Gi"},
	} {
		r.Learn(r.class, "gpu", nodeStatus(step.reported))
		want := backendfake.Resources("cpu", "3800m", "memory", step.want, "ephemeral-storage", "80Gi", "pods", "110", "nvidia.com/gpu", "2", "example.com/nic", "1")
		if diff := cmp.Diff(want, r.types(pool())[0].Allocatable()); diff != "" {
			t.Errorf("after a node with %s: %s", step.reported, diff)
		}
	}
}

func TestALessonLastsUntilTheClassChanges(t *testing.T) {
	r, c := newRig(t, small(), large()), ForNodePool(pool())
	c.Requests = backendfake.Resources("memory", "7Gi")
	got := []string{r.outcome(c)}
	r.Learn(r.class, "small", nodeStatus("7148Mi"))
	got = append(got, r.outcome(c))
	r.fake.SetQuota("D", 0, 100)
	got = append(got, r.outcome(c))
	r.class.Generation++
	if diff := cmp.Diff([]string{"small", "large", "large", "small"}, append(got, r.outcome(c))); diff != "" {
		t.Error(diff)
	}
}
