package planner

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/samber/lo"
)

const (
	// maxExactSteps bounds the exact search. It is enough for 11 different pods, or 600 identical ones.
	maxExactSteps = 200_000
	// tieBreak is a tiny price added for each machine, so that of two plans with equal prices the one with fewer machines wins.
	tieBreak = 1e-6
)

// impossible is the price of pods that no machine can hold.
var impossible = math.Inf(1)

// packer divides pods into bins, one for each machine, at the lowest total price. It considers only resource amounts, so its price for a bin is a lower
// bound until the method correct records the price that core's scheduler found.
type packer struct {
	// needs has what one pod of each group requests, and overheads what DaemonSets take on a node for that group.
	needs, overheads []amounts
	shapes           []shape
	prices           map[string]float64
}

// shape is a machine size: its allocatable resources, and the lowest price at which each pod group can get it.
type shape struct {
	room   amounts
	prices []float64
}

// price returns the price of the cheapest machine that holds the bin's pods, and caches it.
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
	best := impossible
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

// correct records the price that core's scheduler found for a bin, and reports whether it is higher than the packer's.
func (p *packer) correct(bin counts, price float64) bool {
	known := p.price(bin)
	p.prices[bin.key()] = max(known, price)
	return price > known
}

func (p *packer) total(bins []counts) float64 {
	if bins == nil {
		return impossible
	}
	return lo.SumBy(bins, p.price)
}

// pack returns the cheapest bins for the pods, adding the surcharge to the price of each, or nil if it finds none in time.
// While there are too many pods for the exact search, it greedily fills the best-value machine and goes on with the rest.
func (p *packer) pack(ctx context.Context, pods counts, surcharge float64) []counts {
	surcharge += tieBreak
	var bins []counts
	for exactSteps(pods) > maxExactSteps {
		bin := p.bestValueBin(pods, surcharge)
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

// packApart is like pack, but never mixes pod groups in a bin. That leaves kube-scheduler fewer ways to misplace pods.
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

// exact finds the cheapest bins by dynamic programming over the subsets of the pods. Subsets are numbered in mixed
// radix, with one digit for each pod group, so subset i without subset j has the number i-j.
func (p *packer) exact(pods counts, surcharge float64) []counts {
	strides, n := make([]int, len(pods)), 1
	for k := range pods {
		strides[k], n = n, n*(pods[k]+1)
	}
	// next advances subset, in place, to the next subset of limit and returns its number. It returns 0 after the last.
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
		alone[i], best[i] = p.price(set)+surcharge, impossible
		for j := next(bin, set, 0); j > 0; j = next(bin, set, j) {
			if price := alone[j] + best[i-j]; price < best[i] {
				best[i], lastBin[i] = price, j
			}
		}
	}
	if best[n-1] == impossible {
		return nil
	}
	bins := []counts{}
	for i := n - 1; i > 0; i -= lastBin[i] {
		bins = append(bins, lo.Map(pods, func(limit, k int) int { return lastBin[i] / strides[k] % (limit + 1) }))
	}
	return bins
}

// bestValueBin fills each shape with the most valuable pods first, and returns the bin with the most value for its price.
func (p *packer) bestValueBin(pods counts, surcharge float64) counts {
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
			if n := min(pods[k], room.holds(p.needs[k])); n > 0 && s.prices[k] < impossible {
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

// value returns the lowest cost of one pod of group k: its share of a machine that is filled with pods of that group.
func (p *packer) value(k int) float64 {
	value := impossible
	for _, s := range p.shapes {
		if n := s.room.holds(p.needs[k]); n > 0 {
			value = min(value, s.prices[k]/float64(n))
		}
	}
	return value
}

// merge joins two bins whenever one machine for both is cheaper. Otherwise consolidation would merge the nodes later.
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
