package instancetype

import (
	"cmp"
	"math"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// corePrice is an offering's price as core is told it. An unknown one is NaN, which core sorts last, never takes for
// cheaper than a running node, and counts as no saving. Any number would show in core's metrics and events as a real price.
func corePrice(o *backend.Offering) float64 {
	if o.Price > 0 {
		return o.Price
	}
	return math.NaN()
}

// Rank is the figure by which launches order offerings. It is the price, or where that is
// unknown a number above all prices, which must never be shown.
func Rank(s *backend.Size, o *backend.Offering) float64 { return rank(s, o) }

// unpricedLast puts the sizes without any price behind the others, the smallest first. Core cannot
// order them, and keeps only the first few hundred sizes for a claim.
func unpricedLast(a, b *row) int {
	key := func(r *row) float64 {
		return max(lo.Min(lo.Map(r.offerings, func(o offering, _ int) float64 { return o.rank })), unpricedBase)
	}
	return cmp.Compare(key(a), key(b))
}
