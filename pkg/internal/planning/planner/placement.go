package planner

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// maxPlacementSteps bounds the search through placements. A search that needs more steps is treated as if it had found a bad placement.
const maxPlacementSteps = 100_000

// placementModel is a set of planned nodes and pending pods as kube-scheduler sees them. kube-scheduler does not
// know the plan, so the model assumes that it may put any pod on any node where the pod fits, in any order.
type placementModel struct {
	needs []amounts
	pods  counts
	nodes []plannedNode
}

type plannedNode struct {
	room  amounts
	price float64
	// possible lists the pod groups that may land on the node. certain lists the groups that can, whichever zone or other label the node gets.
	possible, certain []int
}

// alwaysWorks reports whether every placement leaves room for every pod.
func (m placementModel) alwaysWorks() bool {
	if lo.EveryBy(lo.Range(len(m.pods)), m.cannotBeCrowdedOut) {
		return true
	}
	leftovers, ok := m.leftovers(lo.Range(len(m.nodes)))
	return ok && lo.EveryBy(leftovers, counts.empty)
}

// cannotBeCrowdedOut is a quick test that pods of group k always find room. It passes if the nodes that certainly accept the group can hold every pod
// that may land on them, even if each pod were as large as the largest. Unlike leftovers, it is fast for any number of pods.
func (m placementModel) cannotBeCrowdedOut(k int) bool {
	slots, rivals := 0, m.pods.only(k, m.pods[k])
	for _, node := range m.nodes {
		if slices.Contains(node.certain, k) {
			largest := make(amounts, len(node.room))
			for _, rival := range node.possible {
				largest.raise(m.needs[rival])
				rivals[rival] = m.pods[rival]
			}
			slots += node.room.holds(largest)
		}
	}
	return slots >= lo.Sum(rivals)
}

// leftovers returns each set of pods that can still be pending once the given nodes are full. It returns false if
// there are too many placements to try.
func (m placementModel) leftovers(nodes []int) ([]counts, bool) {
	// A state has the pending pods of each group, and then a flag for each group that is 1 if an earlier node still has room for it.
	n, steps := len(m.pods), 0
	states := []counts{append(slices.Clone(m.pods), make(counts, n)...)}
	for _, i := range nodes {
		node, next := m.nodes[i], map[string]counts{}
		var fill func(state counts, room amounts, groups []int)
		fill = func(state counts, room amounts, groups []int) {
			if steps++; steps > maxPlacementSteps {
				return
			}
			if len(groups) == 0 {
				state = slices.Clone(state)
				for _, k := range node.certain {
					state[n+k] |= min(1, room.holds(m.needs[k]))
				}
				next[state.key()] = state
				return
			}
			k := groups[0]
			for taken := range min(state[k], room.holds(m.needs[k])) + 1 {
				state[k] -= taken
				fill(state, room.less(m.needs[k], taken), groups[1:])
				state[k] += taken
			}
		}
		for _, state := range states {
			fill(state, node.room, node.possible)
		}
		if steps > maxPlacementSteps {
			return nil, false
		}
		states = lo.Values(next)
	}
	return lo.UniqBy(lo.FilterMap(states, func(state counts, _ int) (counts, bool) {
		return state[:n], lo.EveryBy(lo.Range(n), func(k int) bool { return state[k] == 0 || state[n+k] == 0 })
	}), counts.key), true
}

// first returns the nodes to launch before the others: among the nodes that accept the fewest pod groups, the cheapest. It returns nil if all nodes are
// alike, since no order helps then.
func (m placementModel) first() []int {
	least := slices.MinFunc(m.nodes, func(x, y plannedNode) int {
		return cmp.Or(cmp.Compare(len(x.possible), len(y.possible)), cmp.Compare(x.price, y.price))
	})
	first := lo.Filter(lo.Range(len(m.nodes)), func(i, _ int) bool {
		return m.nodes[i].price == least.price && slices.Equal(m.nodes[i].possible, least.possible)
	})
	if len(first) == len(m.nodes) {
		return nil
	}
	return first
}

// competitors returns the node start and every node that competes with it for pods, directly or through other nodes.
func (m placementModel) competitors(start int) []int {
	found, joined, seen := []int{start}, map[int]bool{start: true}, map[int]bool{}
	for i := 0; i < len(found); i++ {
		for _, k := range m.nodes[found[i]].possible {
			if seen[k] {
				continue
			}
			seen[k] = true
			for j, node := range m.nodes {
				if !joined[j] && slices.Contains(node.possible, k) {
					found, joined[j] = append(found, j), true
				}
			}
		}
	}
	return found
}
