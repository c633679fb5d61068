package offerings

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

// join has a new node report its memory. It has no GPUs, as a node whose device plug-in has yet to run.
func (r *rig) join(size, memory string) *corev1.Node {
	r.time.Step(time.Second)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(r.time.Now()), CreationTimestamp: metav1.NewTime(r.time.Now())},
		Status: corev1.NodeStatus{
			Capacity:    backendfake.Resources("cpu", "4", "memory", "16000Mi", "ephemeral-storage", "100Gi", "pods", "110", "nvidia.com/gpu", "0"),
			Allocatable: backendfake.Resources("cpu", "3900m", "memory", memory, "ephemeral-storage", "90Gi", "pods", "110", "nvidia.com/gpu", "0"),
		},
	}
	r.Learn(r.class, size, node, r.boughtFor)
	return node
}

func TestWhatASizeOffersIsLearnedFromItsNewestNodes(t *testing.T) {
	const predicted = "15Gi"
	for name, tc := range map[string]struct {
		reported []string
		want     string
	}{
		"one node with a little more":      {[]string{"15500Mi"}, "15500Mi"},
		"one node with a little less":      {[]string{"14Gi"}, "14Gi"},
		"one node with far less":           {[]string{"7Gi"}, predicted},
		"two nodes with far less":          {[]string{"7Gi", "7Gi"}, "7Gi"},
		"an odd node after a normal one":   {[]string{"14Gi", "7Gi"}, "14Gi"},
		"an odd node before a normal one":  {[]string{"7Gi", "14Gi"}, "14Gi"},
		"an oddly large node":              {[]string{"14Gi", "30Gi", "14Gi"}, "14Gi"},
		"the size has changed":             {[]string{"14Gi", "14Gi", "14Gi", "7Gi", "7Gi"}, "7Gi"},
		"a kubelet that has yet to report": {[]string{"0"}, predicted},
	} {
		t.Run(name, func(t *testing.T) {
			size := gpu()
			size.Capacity["example.com/nic"] = backendfake.Resources("n", "1")["n"]
			r := newRig(t, size)
			for _, memory := range tc.reported {
				// A node is looked at many times, and has one vote.
				r.Learn(r.class, "gpu", r.join("gpu", memory), nil)
			}
			want := backendfake.Resources("cpu", "3900m", "memory", tc.want, "ephemeral-storage", "90Gi", "pods", "110", "nvidia.com/gpu", "2", "example.com/nic", "1")
			if diff := cmp.Diff(want, r.types(pool())[0].Allocatable()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAPodIsNotSentAgainToASizeWhoseNodeWasFarTooSmall(t *testing.T) {
	r, c := newRig(t, small(), large()), ForNodePool(pool())
	c.Requests = backendfake.Resources("memory", "6Gi")
	r.boughtFor = c.Requests
	if r.join("small", "3Gi"); r.outcome(c) != "large" {
		t.Errorf("got %s, want large", r.outcome(c))
	}
}

func TestALessonLastsUntilTheClassChanges(t *testing.T) {
	r, c := newRig(t, small(), large()), ForNodePool(pool())
	c.Requests = backendfake.Resources("memory", "7Gi")
	got := []string{r.outcome(c)}
	r.join("small", "7148Mi")
	got = append(got, r.outcome(c))
	r.fake.SetQuota("D", 0, 100)
	got = append(got, r.outcome(c))
	r.class.Generation++
	if diff := cmp.Diff([]string{"small", "large", "large", "small"}, append(got, r.outcome(c))); diff != "" {
		t.Error(diff)
	}
}

func TestThinOrOldEvidenceKeepsNoPodFromItsOnlySize(t *testing.T) {
	r, c := newRig(t, small()), ForNodePool(pool())
	c.Requests = backendfake.Resources("memory", "7Gi")
	step := func(what, want string) {
		t.Helper()
		r.Reconsider(r.class, c.Requests)
		if got := r.outcome(c); got != want {
			t.Errorf("%s: got %s, want %s", what, got, want)
		}
	}
	first := r.join("small", "7148Mi")
	if got := r.outcome(c); got != ReasonTooLarge {
		t.Fatalf("the node taught nothing: got %s", got)
	}
	step("one node", "small")
	r.Learn(r.class, "small", first, nil)
	if got := r.outcome(c); got != "small" {
		t.Errorf("the same node was believed again: got %s", got)
	}
	r.join("small", "7148Mi")
	step("two nodes", ReasonTooLarge)
	r.time.Step(recheckAfter + time.Second)
	step("a day later", "small")
}
