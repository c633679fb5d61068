package offerings

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

// This runs the functions with which core prices a node and filters its replacements.
func TestConsolidationRanksUnpricedSizesLast(t *testing.T) {
	r := newRig(t, backendfake.Size("huge", 64, 0), backendfake.Size("tiny", 1, 0), backendfake.Size("cheap", 2, 0.1), backendfake.GPUSize("dear", 96, 8, 500))
	onDemand := map[string]string{corev1.LabelTopologyZone: "west-1", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand}
	requirements := scheduling.NewLabelRequirements(onDemand)
	name := func(it *cloudprovider.InstanceType, _ int) string { return it.Name }

	if order := lo.Map(cloudprovider.InstanceTypes(r.types(pool())).OrderByPrice(requirements), name); !slices.Equal(order, []string{"cheap", "dear", "tiny", "huge"}) {
		t.Errorf("core ranks the sizes %v", order)
	}
	for size, want := range map[string][]string{"huge": {"cheap", "dear", "tiny"}, "tiny": {"cheap", "dear"}, "dear": {"cheap"}} {
		types := r.types(pool())
		it, _ := lo.Find(types, func(it *cloudprovider.InstanceType) bool { return it.Name == size })
		price := disruptionutils.ResolveOfferingPrice(onDemand, it)
		claim := &scheduler.NodeClaim{}
		claim.InstanceTypeOptions = types
		claim, err := claim.RemoveInstanceTypeOptionsByPriceAndMinValues(requirements, price)
		if got := lo.Map(claim.InstanceTypeOptions, name); err != nil || !lo.ElementsMatch(got, want) {
			t.Errorf("consolidation would replace %s with %v, want %v; %v", size, got, want, err)
		}
	}
}

// Core keeps only the first sizes for a claim, so without any prices the smallest must be among them.
func TestSizesWithoutAPriceAreListedSmallestFirst(t *testing.T) {
	r := newRig(t, backendfake.Size("huge", 64, 0), backendfake.Size("tiny", 1, 0))
	if first := cloudprovider.InstanceTypes(r.types(pool())).OrderByPrice(scheduling.NewRequirements())[0].Name; first != "tiny" {
		t.Errorf("%s comes first", first)
	}
}
