package launch_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestDescribeLeavesNoTraceOfAnEarlierOffering(t *testing.T) {
	w, pool := listed(t), backendfake.Pool("pool")
	describe := func(sizes ...string) *karpv1.NodeClaim {
		claim, m := backendfake.ClaimOf(pool, "a"), backendfake.Running("a")
		claim.Labels["team"] = "ml"
		for _, m.Size = range sizes {
			w.Launcher.Describe(backendfake.Class(), claim, m)
		}
		return claim
	}
	got := describe("gpu", "small", "not in the catalogue")
	if diff := cmp.Diff(describe("small"), got); diff != "" {
		t.Error(diff)
	}
	if got.Labels["team"] != "ml" || got.Labels[karpv1.NodePoolLabelKey] != "pool" || got.Annotations[v1alpha1.AnnotationHourlyPrice] != "0.1" {
		t.Errorf("got %v and %v", got.Labels, got.Annotations)
	}
}

func TestRecordsOnAClaimReadBack(t *testing.T) {
	claim := backendfake.Claim("a")
	if launch.AppliedTags(claim) != nil {
		t.Error("a new claim has records")
	}
	launch.SetAppliedTags(claim, []string{"b", "a,c", "b"})
	if diff := cmp.Diff([]string{"a,c", "b"}, launch.AppliedTags(claim)); diff != "" {
		t.Error(diff)
	}
}
