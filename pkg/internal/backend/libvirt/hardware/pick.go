package hardware

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// Pick chooses whole groups, with no taken device, that have exactly count GPUs of the model. A memoryMiB
// of zero matches any card. It keeps to one NUMA node if it can, and then to the one with the least to spare.
func Pick(groups []Group, taken map[string]bool, model string, memoryMiB int64, count int) ([]Group, bool) {
	free := lo.Filter(groups, func(g Group, _ int) bool {
		return !slices.ContainsFunc(g.Devices, func(d string) bool { return taken[d] }) &&
			lo.EveryBy(g.GPUs, func(gpu GPU) bool { return gpu.Model == model && (memoryMiB == 0 || gpu.MemoryMiB == memoryMiB) })
	})
	// Large groups go first, since single cards fit any later request.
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

// exactly solves the subset sum, with the earliest groups that do.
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
