package planner

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// unpriced and above are the stand-ins for prices that are unknown.
const unpriced = 10_000

// surcharges, as shares of the whole's price, are put on each machine in turn to find plans with fewer of them.
var surcharges = []float64{0, 1. / 256, 1. / 64, 1. / 32, 1. / 16, 1. / 8, 1. / 4}

// splitter searches the ways to split one whole.
type splitter struct {
	*round
	whole  *originalClaim
	kinds  []*podGroup
	pods   counts
	packer *packer
	// solved has core's claim for each bin that was tried, or nil where there is none.
	solved map[string]*plannedClaim
}

// candidate is a split that fits the budget, and that kube-scheduler cannot make dearer than the whole.
type candidate struct {
	parts []*plannedClaim
	// price is as planned, and worst is after the worst placement.
	price, worst float64
}

// split sets the whole's parts, and charges them to the budget in its place, if there is a good split.
func (r *round) split(ctx context.Context, w *originalClaim, b *budget) (err error) {
	w.parts = nil
	kinds, pods := r.sort(w.claim.Pods)
	if w.keep || len(w.claim.Pods) < 2 || w.offer.price >= unpriced || w.pool.optedOut() ||
		slices.ContainsFunc(kinds, func(k *podGroup) bool { return k.bonded || k.couldScatter(w.claim.Requirements) }) {
		return nil
	}
	if w.splitter == nil {
		s := &splitter{round: r, whole: w, kinds: kinds, pods: pods, solved: map[string]*plannedClaim{}}
		if s.packer, err = s.newPacker(ctx); s.packer == nil {
			return err
		}
		w.splitter = s
	}
	s := w.splitter

	b.release(&w.plannedClaim)
	defer func() { b.charge(w.outcome()...) }()
	best, err := s.search(ctx, b, s.packer.pack)
	if err == nil && len(kinds) > 1 && (best == nil || best.worst > best.price+tieBreak) {
		var apart *candidate
		apart, err = s.search(ctx, b, s.packer.packApart)
		// kube-scheduler is neither a friend nor an enemy, so both prices count.
		if best == nil || apart != nil && apart.price+apart.worst < best.price+best.worst {
			best = apart
		}
	}
	if best != nil {
		w.parts = best.parts
	}
	return err
}

// newPacker asks core's scheduler which sizes one pod of each kind can have. It returns nil if a kind can have none.
func (s *splitter) newPacker(ctx context.Context) (*packer, error) {
	p := &packer{prices: map[string]float64{}}
	shapes := map[*cloudprovider.InstanceType]shape{}
	for k, kind := range s.kinds {
		alone, err := s.solveBin(ctx, s.pods.only(k, 1))
		if alone == nil {
			return nil, err
		}
		// Pods that shared the whole can share a part, so seats do not matter here.
		p.needs = append(p.needs, s.amounts(lo.OmitByKeys(kind.requests, lo.Keys(s.seats))))
		p.overheads = append(p.overheads, s.amounts(overhead(alone.claim)))
		for _, o := range alone.offers {
			if o.price >= s.whole.offer.price {
				break
			}
			if _, ok := shapes[o.size]; !ok {
				shapes[o.size] = shape{room: s.amounts(o.size.Allocatable()), prices: slices.Repeat([]float64{never}, len(s.kinds))}
				p.shapes = append(p.shapes, shapes[o.size])
			}
			shapes[o.size].prices[k] = min(shapes[o.size].prices[k], o.price)
		}
	}
	return p, nil
}

type packFunc func(ctx context.Context, pods counts, surcharge float64) []counts

// search returns the best candidate that a way of packing gives, or nil.
func (s *splitter) search(ctx context.Context, b *budget, pack packFunc) (*candidate, error) {
	var best *candidate
	ceiling := s.whole.offer.price * (1 - s.MinSavingPercent/100)
	for _, surcharge := range surcharges {
		bins, err := s.packTruly(ctx, pack, surcharge*s.whole.offer.price, ceiling)
		if bins == nil {
			return best, err
		}
		c := &candidate{parts: s.parts(bins)}
		if !b.fit(c.parts, s.whole.offer.price) {
			continue
		}
		if c.price = priceOf(c.parts); c.price > ceiling {
			continue
		}
		if c.worst = s.worstPrice(ctx, c.parts); c.worst > s.whole.offer.price {
			continue
		}
		// Unless quota made the parts dearer than their bins, a higher surcharge can only raise the price.
		if best, ceiling = c, c.price-tieBreak; c.price <= s.packer.total(bins)+tieBreak {
			break
		}
	}
	return best, nil
}

// packTruly packs until core's scheduler agrees with the price of every bin. It returns nil above the ceiling.
func (s *splitter) packTruly(ctx context.Context, pack packFunc, surcharge, ceiling float64) ([]counts, error) {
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
			price := never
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
	claim, err := s.solve(ctx, s.whole, s.deal(bin)[0])
	if err != nil {
		return nil, err
	}
	var solved *plannedClaim
	if claim != nil {
		if p := s.whole.pool.newPart(claim); len(p.offers) > 0 {
			solved = &p
		}
	}
	s.solved[bin.key()] = solved
	return solved, nil
}

// deal hands the whole's pods out to bins.
func (s *splitter) deal(bins ...counts) [][]*corev1.Pod {
	left := lo.GroupBy(s.whole.claim.Pods, func(pod *corev1.Pod) *podGroup { return s.podGroups.kinds[pod.UID] })
	return lo.Map(bins, func(bin counts, _ int) (pods []*corev1.Pod) {
		for k, kind := range s.kinds {
			pods, left[kind] = append(pods, left[kind][:bin[k]]...), left[kind][bin[k]:]
		}
		return pods
	})
}

// parts turns solved bins into claims, dearest first: those have the most to lose if quota runs out.
func (s *splitter) parts(bins []counts) []*plannedClaim {
	parts := lo.Map(s.deal(bins...), func(pods []*corev1.Pod, i int) *plannedClaim {
		p := *s.solved[bins[i].key()]
		p.claim = cloneClaim(p.claim, pods)
		return &p
	})
	slices.SortStableFunc(parts, func(a, b *plannedClaim) int { return cmp.Compare(b.offers[0].price, a.offers[0].price) })
	return parts
}

// worstPrice is what the pods cost if kube-scheduler fills the first machines in the worst way, and the rest is planned again.
func (s *splitter) worstPrice(ctx context.Context, parts []*plannedClaim) float64 {
	b := s.newPlacementModel(s.kinds, s.pods, parts)
	if b.alwaysWorks() {
		return priceOf(parts)
	}
	first := b.first()
	if first == nil || !allPatient(s.kinds) {
		return never
	}
	leftovers, ok := b.leftovers(first)
	if !ok {
		return never
	}
	rest := 0.0
	for _, left := range leftovers {
		rest = max(rest, s.packer.total(s.packer.pack(ctx, left, 0)))
	}
	return max(priceOf(parts), rest+lo.SumBy(first, func(i int) float64 { return parts[i].offer.price }))
}

func priceOf(parts []*plannedClaim) float64 {
	return lo.SumBy(parts, func(p *plannedClaim) float64 { return p.offer.price })
}

func allPatient(kinds []*podGroup) bool {
	return lo.EveryBy(kinds, func(k *podGroup) bool { return k.patient })
}
