package planner

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/samber/lo"
)

// amounts is a resource list as a vector: one entry for each of podGroups.resources, in thousandths of a unit.
type amounts []int64

// less returns what remains of a after need has been subtracted n times.
func (a amounts) less(need amounts, n int) amounts {
	left := slices.Clone(a)
	for i := range left {
		left[i] -= int64(n) * need[i]
	}
	return left
}

// holds returns how many times need fits into a.
func (a amounts) holds(need amounts) int {
	n := int64(math.MaxInt32)
	for i := range a {
		if need[i] > 0 {
			n = min(n, max(a[i], 0)/need[i])
		}
	}
	return int(n)
}

// raise sets each entry of a to the larger of itself and the same entry of other.
func (a amounts) raise(other amounts) {
	for i := range a {
		a[i] = max(a[i], other[i])
	}
}

// counts is a set of pods, as the number of pods from each group.
type counts []int

// only returns a set with n pods of group k, and no others.
func (c counts) only(k, n int) counts {
	out := make(counts, len(c))
	out[k] = n
	return out
}

func (c counts) plus(other counts, times int) counts {
	return lo.Map(c, func(n, k int) int { return n + times*other[k] })
}

func (c counts) empty() bool { return slices.Max(c) == 0 }

func (c counts) key() string {
	key := make([]byte, 0, len(c))
	for _, n := range c {
		key = binary.AppendUvarint(key, uint64(n))
	}
	return string(key)
}
