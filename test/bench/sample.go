// Package bench compares Joiner with Karpenter's kwok provider, which does no cloud work and so is the floor, or
// lower bound, for any provider on the same core. Run it with "make bench". It may import only test/internal.
package bench

import (
	"fmt"
	"slices"
)

// sample is the results of repeating one measurement. It must not be empty.
type sample []float64

func (s sample) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// format gives the median, and then the least and the greatest result.
func (s sample) format(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f to %.*f)", decimals, s.median(), decimals, slices.Min(s), decimals, slices.Max(s))
}
