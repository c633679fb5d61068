package planner

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/samber/lo"
)

const (
	// maxExactSteps bounds the exact search, which covers 11 different pods, or 600 alike.
	maxExactSteps = 200_000
	// tieBreak makes the fewer machines win among plans of one price.
	tieBreak = 1e-6
)

var never = math.Inf(1)

// packer divides pods among machines at the least price. It knows only amounts, so its price
// for a bin is a lower bound, until core's scheduler has corrected it.
type packer struct {
	// needs and overheads are by kind. An overhead is what DaemonSets take beside that kind.
	needs, overheads []amounts
	shapes           []shape
	prices           map[string]float64
}

// shape is a size, with the price at which each kind can have it.
type shape struct {
	room   amounts
	prices []float64
}

// price is that of the cheapest machine that holds the bin.
func (p *packer) price(bin counts) float64 {
	key := bin.key()
	if price, ok := p.prices[key]; ok {
		return price
	}
	need := make(amounts, len(p.needs[0]))
	var present []int
	for k, n := range bin {
		if n > 0 {
			present = append(present, k)
			need.raise(p.overheads[k])
		}
	}
	for _, k := range present {
		need = need.less(p.needs[k], -bin[k])
	}
	best := never
	for _, s := range p.shapes {
		price := 0.0
		for _, k := range present {
			price = max(price, s.prices[k])
		}
		if price < best && s.room.holds(need) > 0 {
			best = price
		}
	}
	p.prices[key] = best
	return best
}

// correct records a bin's real price, and reports whether that is news.
func (p *packer) correct(bin counts, price float64) bool {
	known := p.price(bin)
	p.prices[bin.key()] = max(known, price)
	return price > known
}

func (p *packer) total(bins []counts) float64 {
	if bins == nil {
		return never
	}
	return lo.SumBy(bins, p.price)
}

// pack returns the cheapest bins, where each costs the surcharge on top of its price. It returns nil if it finds
// none in time. Too many pods for the exact search are first cut down by taking the best bargains one by one.
func (p *packer) pack(ctx context.Context, pods counts, surcharge float64) []counts {
	surcharge += tieBreak
	var bins []counts
	for exactSteps(pods) > maxExactSteps {
		bin := p.bargain(pods, surcharge)
		if bin == nil || ctx.Err() != nil {
			return nil
		}
		bins, pods = append(bins, bin), pods.plus(bin, -1)
	}
	rest := p.exact(pods, surcharge)
	if rest == nil || ctx.Err() != nil {
		return nil
	}
	return p.merge(append(rest, bins...), surcharge)
}

// packApart is pack with one kind to a bin, which leaves kube-scheduler fewer ways to go wrong.
func (p *packer) packApart(ctx context.Context, pods counts, surcharge float64) []counts {
	var all []counts
	for k, n := range pods {
		bins := p.pack(ctx, pods.only(k, n), surcharge)
		if bins == nil {
			return nil
		}
		all = append(all, bins...)
	}
	return all
}

func exactSteps(pods counts) float64 {
	return lo.ProductBy(pods, func(n int) float64 { return float64((n + 1) * (n + 2) / 2) })
}

// exact solves each subset of the pods from the smaller ones. Subsets are numbered in mixed radix,
// so that the number of a difference is the difference of the numbers.
func (p *packer) exact(pods counts, surcharge float64) []counts {
	strides, n := make([]int, len(pods)), 1
	for k := range pods {
		strides[k], n = n, n*(pods[k]+1)
	}
	// next steps through the subsets of a limit, and returns 0 after the last.
	next := func(subset, limit counts, number int) int {
		for k := range subset {
			if subset[k] < limit[k] {
				subset[k]++
				return number + strides[k]
			}
			number -= subset[k] * strides[k]
			subset[k] = 0
		}
		return 0
	}
	alone, best, lastBin := make([]float64, n), make([]float64, n), make([]int, n)
	set, bin := make(counts, len(pods)), make(counts, len(pods))
	for i := next(set, pods, 0); i > 0; i = next(set, pods, i) {
		alone[i], best[i] = p.price(set)+surcharge, never
		for j := next(bin, set, 0); j > 0; j = next(bin, set, j) {
			if price := alone[j] + best[i-j]; price < best[i] {
				best[i], lastBin[i] = price, j
			}
		}
	}
	if best[n-1] == never {
		return nil
	}
	bins := []counts{}
	for i := n - 1; i > 0; i -= lastBin[i] {
		bins = append(bins, lo.Map(pods, func(limit, k int) int { return lastBin[i] / strides[k] % (limit + 1) }))
	}
	return bins
}

// bargain fills each shape with the most valuable pods first, and returns the bin with the most value for its price.
func (p *packer) bargain(pods counts, surcharge float64) counts {
	values := lo.Map(pods, func(_, k int) float64 { return p.value(k) })
	order := lo.Filter(lo.Range(len(pods)), func(k, _ int) bool { return pods[k] > 0 })
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	daemons := make(amounts, len(p.needs[0]))
	for _, k := range order {
		daemons.raise(p.overheads[k])
	}

	var best counts
	bestRatio := 0.0
	for _, s := range p.shapes {
		bin, room, value, price := make(counts, len(pods)), s.room.less(daemons, 1), 0.0, 0.0
		for _, k := range order {
			if n := min(pods[k], room.holds(p.needs[k])); n > 0 && s.prices[k] < never {
				bin[k], room = n, room.less(p.needs[k], n)
				value, price = value+float64(n)*values[k], max(price, s.prices[k])
			}
		}
		if ratio := value / (lo.ValueOr(p.prices, bin.key(), price) + surcharge); ratio > bestRatio {
			best, bestRatio = bin, ratio
		}
	}
	return best
}

// value is the least that a pod of a kind costs, on a machine full of its like.
func (p *packer) value(k int) float64 {
	value := never
	for _, s := range p.shapes {
		if n := s.room.holds(p.needs[k]); n > 0 {
			value = min(value, s.prices[k]/float64(n))
		}
	}
	return value
}

// merge joins bins while that is cheaper, as consolidation otherwise would.
func (p *packer) merge(bins []counts, surcharge float64) []counts {
	for i := range bins {
		for j := range i {
			if both := bins[i].plus(bins[j], 1); p.price(both) < p.price(bins[i])+p.price(bins[j])+surcharge {
				bins[j] = both
				return p.merge(slices.Delete(bins, i, i+1), surcharge)
			}
		}
	}
	return bins
}
