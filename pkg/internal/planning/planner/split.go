package planner

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// unpriced is the lowest stand-in price that an offering gets when its real price is unknown.
const unpriced = 10_000

// surcharges are fractions of the original claim's price. The search adds each in turn to the price of every
// machine, which yields splits with fewer and fewer machines until one is acceptable.
var surcharges = []float64{0, 1. / 256, 1. / 64, 1. / 32, 1. / 16, 1. / 8, 1. / 4}

// splitter searches the ways to split one original claim.
type splitter struct {
	*round
	original *originalClaim
	groups   []*podGroup
	pods     counts
	packer   *packer
	// solved caches the claim that core's scheduler built for each bin. The entry is nil if the bin does not fit on one claim.
	solved map[string]*plannedClaim
}

// candidate is a split that fits the budget, and costs no more than the original claim however kube-scheduler places the pods.
type candidate struct {
	claims []*plannedClaim
	// price is the cost as planned, and worst is the cost after the worst placement that kube-scheduler could make.
	price, worst float64
}

// split looks for a cheaper set of claims. If it finds such a set, it stores it in orig.replacements and charges the budget for it instead.
func (r *round) split(ctx context.Context, orig *originalClaim, b *budget) (err error) {
	orig.replacements = nil
	groups, pods := r.countByGroup(orig.claim.Pods)
	if orig.unsplittable || len(orig.claim.Pods) < 2 || orig.offer.price >= unpriced || orig.pool.optedOut() ||
		slices.ContainsFunc(groups, func(g *podGroup) bool { return g.tiedToOthers || g.couldScatter(orig.claim.Requirements) }) {
		return nil
	}
	if orig.splitter == nil {
		s := &splitter{round: r, original: orig, groups: groups, pods: pods, solved: map[string]*plannedClaim{}}
		if s.packer, err = s.newPacker(ctx); s.packer == nil {
			return err
		}
		orig.splitter = s
	}
	s := orig.splitter

	b.release(&orig.plannedClaim)
	defer func() { b.charge(orig.claims()...) }()
	best, err := s.search(ctx, b, s.packer.pack)
	if err == nil && len(groups) > 1 && (best == nil || best.worst > best.price+tieBreak) {
		var apart *candidate
		apart, err = s.search(ctx, b, s.packer.packApart)
		// kube-scheduler may or may not follow the plan, so the planned price and the worst price count equally.
		if best == nil || apart != nil && apart.price+apart.worst < best.price+best.worst {
			best = apart
		}
	}
	if best != nil {
		orig.replacements = best.claims
	}
	return err
}

// newPacker asks core's scheduler which sizes can hold one pod of each group. It returns nil if some group fits on none.
func (s *splitter) newPacker(ctx context.Context) (*packer, error) {
	p := &packer{prices: map[string]float64{}}
	shapes := map[*cloudprovider.InstanceType]shape{}
	for k, group := range s.groups {
		alone, err := s.solveBin(ctx, s.pods.only(k, 1))
		if alone == nil {
			return nil, err
		}
		// Pods that could share the original claim can also share a smaller claim, so anti-affinity slots do not matter here.
		p.needs = append(p.needs, s.amounts(lo.OmitByKeys(group.requests, lo.Keys(s.slots))))
		p.overheads = append(p.overheads, s.amounts(overhead(alone.claim)))
		for _, o := range alone.offers {
			if o.price >= s.original.offer.price {
				break
			}
			if _, ok := shapes[o.size]; !ok {
				shapes[o.size] = shape{room: s.amounts(o.size.Allocatable()), prices: slices.Repeat([]float64{impossible}, len(s.groups))}
				p.shapes = append(p.shapes, shapes[o.size])
			}
			shapes[o.size].prices[k] = min(shapes[o.size].prices[k], o.price)
		}
	}
	return p, nil
}

type packFunc func(ctx context.Context, pods counts, surcharge float64) []counts

// search returns the cheapest candidate that pack yields over all surcharges, or nil if there is none.
func (s *splitter) search(ctx context.Context, b *budget, pack packFunc) (*candidate, error) {
	var best *candidate
	ceiling := s.original.offer.price * (1 - s.MinSavingPercent/100)
	for _, surcharge := range surcharges {
		bins, err := s.packVerified(ctx, pack, surcharge*s.original.offer.price, ceiling)
		if bins == nil {
			return best, err
		}
		c := &candidate{claims: s.claimsFor(bins)}
		if !b.fit(c.claims, s.original.offer.price) {
			continue
		}
		if c.price = priceOf(c.claims); c.price > ceiling {
			continue
		}
		if c.worst = s.worstPrice(ctx, c.claims); c.worst > s.original.offer.price {
			continue
		}
		// A higher surcharge can only raise the price, so stop here, unless a lack of quota made the claims dearer than their bins.
		if best, ceiling = c, c.price-tieBreak; c.price <= s.packer.total(bins)+tieBreak {
			break
		}
	}
	return best, nil
}

// packVerified packs again until core's scheduler agrees with the price of every bin. It returns nil if the result
// is a single bin, or costs more than the ceiling.
func (s *splitter) packVerified(ctx context.Context, pack packFunc, surcharge, ceiling float64) ([]counts, error) {
	for {
		bins := pack(ctx, s.pods, surcharge)
		if len(bins) < 2 || s.packer.total(bins) > ceiling {
			return nil, nil
		}
		corrected := false
		for _, bin := range bins {
			solved, err := s.solveBin(ctx, bin)
			if err != nil {
				return nil, err
			}
			price := impossible
			if solved != nil {
				price = solved.offers[0].price
			}
			corrected = s.packer.correct(bin, price) || corrected
		}
		if !corrected {
			return bins, nil
		}
	}
}

func (s *splitter) solveBin(ctx context.Context, bin counts) (*plannedClaim, error) {
	if solved, ok := s.solved[bin.key()]; ok {
		return solved, nil
	}
	claim, err := s.solve(ctx, s.original, s.assignPods(bin)[0])
	if err != nil {
		return nil, err
	}
	var solved *plannedClaim
	if claim != nil {
		if p := s.original.pool.newPlannedClaim(claim); len(p.offers) > 0 {
			solved = &p
		}
	}
	s.solved[bin.key()] = solved
	return solved, nil
}

// assignPods hands the original claim's pods out to the bins, and returns the pods of each.
func (s *splitter) assignPods(bins ...counts) [][]*corev1.Pod {
	left := lo.GroupBy(s.original.claim.Pods, func(pod *corev1.Pod) *podGroup { return s.byPod[pod.UID] })
	return lo.Map(bins, func(bin counts, _ int) (pods []*corev1.Pod) {
		for k, group := range s.groups {
			pods, left[group] = append(pods, left[group][:bin[k]]...), left[group][bin[k]:]
		}
		return pods
	})
}

// claimsFor turns solved bins into claims. The dearest come first, because they have the most to lose if quota runs out.
func (s *splitter) claimsFor(bins []counts) []*plannedClaim {
	claims := lo.Map(s.assignPods(bins...), func(pods []*corev1.Pod, i int) *plannedClaim {
		p := *s.solved[bins[i].key()]
		p.claim = cloneClaim(p.claim, pods)
		return &p
	})
	slices.SortStableFunc(claims, func(a, b *plannedClaim) int { return cmp.Compare(b.offers[0].price, a.offers[0].price) })
	return claims
}

// worstPrice returns what the pods cost if kube-scheduler fills the first machines in the worst way, and the pods
// left over are planned again in a later round.
func (s *splitter) worstPrice(ctx context.Context, claims []*plannedClaim) float64 {
	model := s.newPlacementModel(s.groups, s.pods, claims)
	if model.alwaysWorks() {
		return priceOf(claims)
	}
	first := model.first()
	if first == nil || !allCanWait(s.groups) {
		return impossible
	}
	leftovers, ok := model.leftovers(first)
	if !ok {
		return impossible
	}
	rest := 0.0
	for _, left := range leftovers {
		rest = max(rest, s.packer.total(s.packer.pack(ctx, left, 0)))
	}
	return max(priceOf(claims), rest+lo.SumBy(first, func(i int) float64 { return claims[i].offer.price }))
}

func priceOf(claims []*plannedClaim) float64 {
	return lo.SumBy(claims, func(p *plannedClaim) float64 { return p.offer.price })
}

func allCanWait(groups []*podGroup) bool {
	return lo.EveryBy(groups, func(g *podGroup) bool { return g.canWait })
}
