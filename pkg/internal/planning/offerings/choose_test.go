package offerings

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestNoLargerSizeIsAdvisedForAResourceThatNoSizeHas(t *testing.T) {
	r := newRig(t, small(), gpu())
	for name, want := range map[string]string{"rdma/ib": ReasonResourceNotOffered, "hugepages-2Mi": ReasonResourceNotOffered, "nvidia.com/gpu": ReasonTooLarge} {
		c := ForNodePool(pool(in(sizeKey, "small")))
		c.Requests = backendfake.Resources(name, "1")
		if got := r.outcome(c); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestCausesSayWhatToDo(t *testing.T) {
	sizes := []backend.Size{small(), gpu()}
	for i := range int64(25) {
		sizes = append(sizes, backendfake.Size(fmt.Sprint("Size_", i), 3+i, 1))
	}
	r := newRig(t, sizes...)
	r.fake.SetQuota("N", 6, 8)
	for _, tc := range []struct {
		pool            *karpv1.NodePool
		requests        []string
		reason, message string
	}{
		{pool(in(zoneKey, "2")), nil, ReasonNoMatchingSize, "no size in west meets topology.kubernetes.io/zone In [2]; the values are west-1, west-2"},
		{pool(in(sizeKey, "Size_99")), nil, ReasonNoMatchingSize, "instance-type In [Size_99]"},
		{pool(in(sizeKey, "size_7")), nil, ReasonNoMatchingSize, "; write Size_7"},
		{pool(in(sizeKey, "a", "b", "c", "d", "size_7")), nil, ReasonNoMatchingSize, "; write Size_7"},
		{pool(in(sizeKey, "small"), in(v1alpha1.LabelInstanceGPUName, "t4"), in(corev1.LabelOSStable, "linux")), nil, ReasonNoMatchingSize,
			"meets all of: joiner.dev/instance-gpu-name In [t4]; node.kubernetes.io/instance-type In [small]"},
		// Core's schema admits these bounds, and its Requirement.Any panics on them.
		{pool(backendfake.Require(v1alpha1.LabelInstanceCPU, corev1.NodeSelectorOpLt, "0")), nil, ReasonNoMatchingSize, "instance-cpu Exists <=-1"},
		{pool(backendfake.Require(v1alpha1.LabelInstanceCPU, corev1.NodeSelectorOpGt, fmt.Sprint(math.MaxInt64-1))), nil, ReasonNoMatchingSize, ">=9223372036854775807"},
		{pool(), []string{"nvidia.com/gpu", "10"}, ReasonTooLarge, "10 of nvidia.com/gpu is asked for, and no allowed size has more than 2 for pods"},
		{pool(), []string{"ephemeral-storage", "100Gi"}, ReasonTooLarge, "more than 90Gi for pods; give the NodeClass a larger disk"},
		{pool(), []string{"cpu", "20", "nvidia.com/gpu", "1"}, ReasonTooLarge, `no allowed size has room for all of {"cpu":"20","nvidia.com/gpu":"1"}`},
		{pool(in(karpv1.CapacityTypeLabelKey, "spot")), nil, "TaintNotDeclared", "fake.example/spot=true:NoSchedule; add it to the NodePool's taints, and a toleration to the pods"},
		// The cheaper spot offering is closed too, but the pool never asked for that.
		{pool(in(sizeKey, "gpu")), nil, backend.ReasonQuotaExceeded, "no room for gpu: 6 of 8 N vCPUs in use, and 4 more needed; ask for more"},
	} {
		c := ForNodePool(tc.pool)
		c.Requests = backendfake.Resources(tc.requests...)
		_, err := r.Choose(r.class, c)
		cause, ok := errors.AsType[*backend.Cause](err)
		if !ok || cause.Reason != tc.reason || !strings.HasSuffix(cause.Error(), tc.message) || cause.Temporary != (tc.reason == backend.ReasonQuotaExceeded) {
			t.Errorf("got %#v, want %s ending in %q", err, tc.reason, tc.message)
		}
	}
}

func TestClaimsSpreadOverZonesOfEqualPrice(t *testing.T) {
	r, zones := newRig(t, small()), map[string]int{}
	for i := range 200 {
		c := ForNodeClaim(backendfake.Claim(fmt.Sprint("claim-", i)))
		first, _ := r.Choose(r.class, c)
		if again, _ := r.Choose(r.class, c); again.Offering.Zone != first.Offering.Zone {
			t.Fatalf("claim %d got %s, and then %s", i, first.Offering.Zone, again.Offering.Zone)
		}
		zones[first.Offering.Zone]++
	}
	if zones["west-1"] < 70 || zones["west-2"] < 70 {
		t.Errorf("got %v", zones)
	}
}

func TestOnlyASuccessorIsFreeOfTheClaimsLabels(t *testing.T) {
	r, claim := newRig(t, small(), large()), backendfake.Claim("a")
	claim.Labels = map[string]string{sizeKey: "large"}
	if own, next := r.outcome(ForNodeClaim(claim)), r.outcome(ForSuccessor(claim)); own != "large" || next != "small" {
		t.Errorf("the claim got %s and its successor %s", own, next)
	}
}

// TestChooseEqualsExhaustiveSearch searches twice: the raw catalogue, and the types as core's scheduler reads them.
func TestChooseEqualsExhaustiveSearch(t *testing.T) {
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		oneIn := func(n int) bool { return rng.IntN(n) == 0 }
		pick := func(values ...string) string { return values[rng.IntN(len(values))] }
		var sizes []backend.Size
		for i := range 8 {
			s := backendfake.Size(fmt.Sprint("s", i), 1+rng.Int64N(16), 0)
			if oneIn(3) {
				s = backendfake.GPUSize(s.Name, s.CPUs, 1+rng.Int64N(2), 0)
				s.GPU.Fractional = oneIn(3)
			}
			for j := range s.Offerings {
				s.Offerings[j].Price = float64(rng.IntN(20))
			}
			s.Unusable = lo.Ternary(oneIn(8), "is unusable", "")
			sizes = append(sizes, s)
		}
		r, limit := newRig(t, sizes...), rng.Int64N(20)
		r.fake.SetQuota("D", 0, limit)
		closed := backend.Scope{Size: pick("", "s0", "s1"), Zone: pick("west-1", "west-2"), CapacityType: pick("", "spot", "on-demand")}
		_ = r.Avoid(soldOut(closed))

		spot, parts, zone, above := oneIn(2), oneIn(2), pick("", "west-1", "west-2"), rng.Int64N(8)
		requirements := []backendfake.Requirement{backendfake.Require(v1alpha1.LabelInstanceCPU, corev1.NodeSelectorOpGt, fmt.Sprint(above))}
		if zone != "" {
			requirements = append(requirements, in(zoneKey, zone))
		}
		if parts {
			requirements = append(requirements, in(v1alpha1.LabelInstanceGPUFractional, "true", "false"))
		}
		p := lo.Ternary(spot, spotPool, pool)(requirements...)
		cpus, gpus := rng.Int64N(12), rng.Int64N(2)
		claim := backendfake.ClaimOf(p, fmt.Sprint(seed))
		claim.Spec.Resources.Requests = backendfake.Resources("cpu", fmt.Sprint(cpus), "nvidia.com/gpu", fmt.Sprint(gpus))

		prices := map[string]float64{}
		for _, s := range sizes {
			for _, o := range s.Offerings {
				suits := s.CPUs > max(above, cpus) && s.GPU.Count >= gpus && (zone == "" || zone == o.Zone)
				offered := s.Unusable == "" && (parts || !s.GPU.Fractional) && (spot || o.CapacityType != "spot")
				short := o.Draws[0].Quota == "D" && s.CPUs > limit || closed.Covers(s.Name, &o)
				if suits && offered && !short {
					prices[offeringName(s.Name, o.Zone, o.CapacityType)] = lo.Ternary(o.Price > 0, o.Price, math.Inf(1))
				}
			}
		}

		var planned []string
		wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(requirements...)
		for _, it := range r.types(p) {
			if it.Requirements.Intersects(wanted) == nil && resources.Fits(claim.Spec.Resources.Requests, it.Allocatable()) {
				for _, o := range it.Offerings.Available().Compatible(wanted) {
					planned = append(planned, offeringName(it.Name, o.Zone(), o.CapacityType()))
				}
			}
		}
		if !lo.ElementsMatch(planned, lo.Keys(prices)) {
			t.Fatalf("seed %d: core would plan on %v, want %v", seed, planned, prices)
		}

		choice, err := r.Choose(r.class, ForNodeClaim(claim))
		got := offeringName(choice.Size.Name, choice.Offering.Zone, choice.Offering.CapacityType)
		if (err == nil) != (len(prices) > 0) || err == nil && prices[got] != slices.Min(lo.Values(prices)) {
			t.Fatalf("seed %d: got %s and %v, want the cheapest of %v", seed, got, err, prices)
		}
	}
}
