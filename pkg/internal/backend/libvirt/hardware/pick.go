package hardware

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// Pick chooses free IOMMU groups that together have exactly count GPUs, all of which match. It uses a single NUMA
// node if it can, and prefers the NUMA node with the fewest free GPUs.
func Pick(groups []Group, taken map[string]bool, matches func(GPU) bool, count int) ([]Group, bool) {
	free := lo.Filter(groups, func(g Group, _ int) bool {
		return !slices.ContainsFunc(g.Devices, func(d string) bool { return taken[d] }) && lo.EveryBy(g.GPUs, matches)
	})
	// Use large groups first, because single GPUs can fill any later request.
	slices.SortStableFunc(free, func(a, b Group) int { return cmp.Compare(len(b.GPUs), len(a.GPUs)) })
	nodes := lo.PartitionBy(free, func(g Group) int { return g.NUMANode })
	slices.SortStableFunc(nodes, func(a, b []Group) int { return cmp.Compare(countGPUs(a), countGPUs(b)) })
	for _, candidates := range append(nodes, free) {
		if picked, ok := exactly(candidates, count); ok {
			return picked, true
		}
	}
	return nil, false
}

func countGPUs(groups []Group) int { return lo.SumBy(groups, func(g Group) int { return len(g.GPUs) }) }

// exactly finds groups whose GPUs add up to count (the subset-sum problem). It prefers groups that come earlier in the slice.
func exactly(groups []Group, count int) ([]Group, bool) {
	ways := map[int][]Group{0: nil}
	for _, g := range groups {
		for sum := count; sum >= len(g.GPUs); sum-- {
			if rest, ok := ways[sum-len(g.GPUs)]; ok && !lo.HasKey(ways, sum) {
				ways[sum] = append(slices.Clone(rest), g)
			}
		}
	}
	picked, ok := ways[count]
	return picked, ok
}
