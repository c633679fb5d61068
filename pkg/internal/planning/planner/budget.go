package planner

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// budget counts a round's claims against the platforms' quotas and the NodePools' limits. Core cannot do so: it
// checks quota for one machine at a time, and limits only for the claims that it built itself.
type budget struct {
	quotaUsed map[quotaKey]int64
	// used has the resources of each NodePool, by name, including those of the nodes that already exist.
	used map[string]corev1.ResourceList
}

type quotaKey struct {
	platform schema.GroupKind
	quota    string
}

// newBudget picks an offer for each original claim, and charges the claim to the new budget.
func (r *round) newBudget() *budget {
	b := &budget{quotaUsed: map[quotaKey]int64{}, used: map[string]corev1.ResourceList{}}
	for _, orig := range r.originals {
		if _, ok := b.used[orig.pool.Name]; !ok {
			b.used[orig.pool.Name] = r.Cluster.NodePoolResourcesFor(orig.pool.Name)
		}
		if !b.pick(&orig.plannedClaim) {
			orig.offer = orig.offers[0]
		}
		b.charge(&orig.plannedClaim)
	}
	return b
}

// pick sets the claim's offer to the cheapest offer that has quota left, as a launch would. It returns false if no offer has quota.
func (b *budget) pick(p *plannedClaim) (ok bool) {
	p.offer, ok = lo.Find(p.offers, func(o offer) bool {
		return lo.EveryBy(o.quotaUses, func(use backend.QuotaUse) bool {
			quota, limited := p.pool.quotas[use.Quota]
			return !limited || quota.Used+b.quotaUsed[quotaKey{p.pool.platform(), use.Quota}]+use.Amount <= quota.Limit
		})
	})
	return ok
}

func (b *budget) useQuota(p *plannedClaim, times int64) {
	for _, use := range p.offer.quotaUses {
		b.quotaUsed[quotaKey{p.pool.platform(), use.Quota}] += times * use.Amount
	}
}

func (b *budget) charge(claims ...*plannedClaim) {
	for _, p := range claims {
		b.useQuota(p, 1)
		b.used[p.pool.Name] = resources.Merge(b.used[p.pool.Name], p.largest())
	}
}

func (b *budget) release(p *plannedClaim) {
	b.useQuota(p, -1)
	b.used[p.pool.Name] = resources.Subtract(b.used[p.pool.Name], p.largest())
}

// fit picks an offer for each claim of a split, and reports whether the claims stay within quotas and limits. It charges nothing. Each claim keeps
// dearer sizes as fallbacks, as long as the split would cost at most originalPrice even if every claim fell back.
func (b *budget) fit(claims []*plannedClaim, originalPrice float64) bool {
	trial := &budget{quotaUsed: maps.Clone(b.quotaUsed)}
	for _, p := range claims {
		if !trial.pick(p) {
			return false
		}
		trial.useQuota(p, 1)
	}
	pool := claims[0].pool
	for _, headroom := range []float64{originalPrice / priceOf(claims), 1} {
		used := b.used[pool.Name]
		for _, p := range claims {
			p.narrow(p.offer.price * headroom)
			used = resources.Merge(used, p.largest())
		}
		if pool.Spec.Limits.ExceededBy(used) == nil {
			return true
		}
	}
	return false
}

// narrow removes the claim's fallback offers above maxPrice, except those that its minValues requirements need.
func (p *plannedClaim) narrow(maxPrice float64) {
	// The second result is ignored, because core's scheduler has already checked that the full list of sizes satisfies minValues.
	sizes, _ := p.sizesUpTo(maxPrice, p.offers)
	p.claim.InstanceTypeOptions = sizes
	if slices.ContainsFunc(p.offers, func(o offer) bool { return o.price > maxPrice && slices.Contains(sizes, o.size) }) {
		p.pinCapacityType(maxPrice)
	}
}

// pinCapacityType restricts the claim to the capacity type of its offer, because a size that is cheap as spot may
// exceed maxPrice on demand. It does nothing if the restriction would break minValues.
func (p *plannedClaim) pinCapacityType(maxPrice float64) {
	offers := lo.Filter(p.offers, func(o offer, _ int) bool { return o.capacityType == p.offer.capacityType })
	sizes, enough := p.sizesUpTo(maxPrice, offers)
	if !enough || lo.FromPtr(p.claim.Requirements.Get(karpv1.CapacityTypeLabelKey).MinValues()) > 1 {
		return
	}
	p.offers, p.claim.InstanceTypeOptions = offers, sizes
	p.claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, p.offer.capacityType))
}

// sizesUpTo returns the sizes priced from the claim's offer up to maxPrice, plus as many more as minValues needs, and
// reports whether minValues is met. Sizes cheaper than the offer come last, because their quota is meant for other claims.
func (p *plannedClaim) sizesUpTo(maxPrice float64, offers []offer) (cloudprovider.InstanceTypes, bool) {
	sizes := lo.UniqBy(append([]offer{p.offer}, offers...), func(o offer) string { return o.size.Name })
	cheaper, rest := lo.FilterReject(sizes, func(o offer, _ int) bool { return o.price < p.offer.price })
	ordered := cloudprovider.InstanceTypes(lo.Map(slices.Concat(rest, cheaper), func(o offer, _ int) *cloudprovider.InstanceType { return o.size }))
	needed, _, err := ordered.SatisfiesMinValues(p.claim.Requirements)
	return ordered[:max(1, needed, lo.CountBy(rest, func(o offer) bool { return o.price <= maxPrice }))], err == nil
}

// largest returns the most that the claim can count against its NodePool's limits, whichever of its sizes launches.
func (p *plannedClaim) largest() corev1.ResourceList {
	capacities := lo.Map(p.claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) corev1.ResourceList { return it.Capacity })
	return resources.MaxResources(append(capacities, corev1.ResourceList{resources.Node: resource.MustParse("1")})...)
}
