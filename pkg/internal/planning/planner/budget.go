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

// budget counts a round's claims against the platforms' quotas and the NodePools' limits.
// Core checks an offering's quota for one machine at a time, and its limits only for its own claims.
type budget struct {
	drawn map[quotaKey]int64
	// used is by NodePool, and includes the nodes that exist.
	used map[string]corev1.ResourceList
}

type quotaKey struct {
	platform schema.GroupKind
	quota    string
}

// newBudget picks each whole's offer, and charges it.
func (r *round) newBudget() *budget {
	b := &budget{drawn: map[quotaKey]int64{}, used: map[string]corev1.ResourceList{}}
	for _, w := range r.wholes {
		if _, ok := b.used[w.pool.Name]; !ok {
			b.used[w.pool.Name] = r.Cluster.NodePoolResourcesFor(w.pool.Name)
		}
		if !b.pick(&w.plannedClaim) {
			w.offer = w.offers[0]
		}
		b.charge(&w.plannedClaim)
	}
	return b
}

// pick chooses the offer that a launch would get, and reports whether there is one.
func (b *budget) pick(p *plannedClaim) (ok bool) {
	p.offer, ok = lo.Find(p.offers, func(o offer) bool {
		return lo.EveryBy(o.draws, func(d backend.QuotaUse) bool {
			quota, limited := p.pool.quotas[d.Quota]
			return !limited || quota.Used+b.drawn[quotaKey{p.pool.platform(), d.Quota}]+d.Amount <= quota.Limit
		})
	})
	return ok
}

func (b *budget) draw(p *plannedClaim, times int64) {
	for _, d := range p.offer.draws {
		b.drawn[quotaKey{p.pool.platform(), d.Quota}] += times * d.Amount
	}
}

func (b *budget) charge(parts ...*plannedClaim) {
	for _, p := range parts {
		b.draw(p, 1)
		b.used[p.pool.Name] = resources.Merge(b.used[p.pool.Name], p.largest())
	}
}

func (b *budget) release(p *plannedClaim) {
	b.draw(p, -1)
	b.used[p.pool.Name] = resources.Subtract(b.used[p.pool.Name], p.largest())
}

// fit picks an offer for each part of one split, and reports whether all are within quotas and limits. It charges nothing.
// The parts keep dearer sizes to fall back on, so long as they stay below the whole's price even if all of them do.
func (b *budget) fit(parts []*plannedClaim, wholePrice float64) bool {
	trial := &budget{drawn: maps.Clone(b.drawn)}
	for _, p := range parts {
		if !trial.pick(p) {
			return false
		}
		trial.draw(p, 1)
	}
	pool := parts[0].pool
	for _, headroom := range []float64{wholePrice / priceOf(parts), 1} {
		used := b.used[pool.Name]
		for _, p := range parts {
			p.narrow(p.offer.price * headroom)
			used = resources.Merge(used, p.largest())
		}
		if pool.Spec.Limits.ExceededBy(used) == nil {
			return true
		}
	}
	return false
}

// narrow keeps the claim from falling back on offers above a price, as far as minValues lets it.
func (p *plannedClaim) narrow(maxPrice float64) {
	// Core's scheduler has checked that all sizes together are enough.
	sizes, _ := p.sizesUpTo(maxPrice, p.offers)
	p.claim.InstanceTypeOptions = sizes
	if slices.ContainsFunc(p.offers, func(o offer) bool { return o.price > maxPrice && slices.Contains(sizes, o.size) }) {
		p.pinCapacityType(maxPrice)
	}
}

// pinCapacityType leaves the claim only its offer's capacity type: a size that is cheap as spot may be dear on demand.
func (p *plannedClaim) pinCapacityType(maxPrice float64) {
	offers := lo.Filter(p.offers, func(o offer, _ int) bool { return o.capacityType == p.offer.capacityType })
	sizes, enough := p.sizesUpTo(maxPrice, offers)
	if !enough || lo.FromPtr(p.claim.Requirements.Get(karpv1.CapacityTypeLabelKey).MinValues()) > 1 {
		return
	}
	p.offers, p.claim.InstanceTypeOptions = offers, sizes
	p.claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, p.offer.capacityType))
}

// sizesUpTo returns the sizes from the part's offer up to a price, and as many more as minValues asks for,
// and whether there are that many. Cheaper sizes are left out too: their quota is meant for other parts.
func (p *plannedClaim) sizesUpTo(maxPrice float64, offers []offer) (cloudprovider.InstanceTypes, bool) {
	sizes := lo.UniqBy(append([]offer{p.offer}, offers...), func(o offer) string { return o.size.Name })
	cheaper, rest := lo.FilterReject(sizes, func(o offer, _ int) bool { return o.price < p.offer.price })
	ordered := cloudprovider.InstanceTypes(lo.Map(slices.Concat(rest, cheaper), func(o offer, _ int) *cloudprovider.InstanceType { return o.size }))
	needed, _, err := ordered.SatisfiesMinValues(p.claim.Requirements)
	return ordered[:max(1, needed, lo.CountBy(rest, func(o offer) bool { return o.price <= maxPrice }))], err == nil
}

// largest is the most that the claim can count against its pool's limits.
func (p *plannedClaim) largest() corev1.ResourceList {
	capacities := lo.Map(p.claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) corev1.ResourceList { return it.Capacity })
	return resources.MaxResources(append(capacities, corev1.ResourceList{resources.Node: resource.MustParse("1")})...)
}
