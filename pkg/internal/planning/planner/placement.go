package planner

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// maxPlacementSteps bounds the search through placements. Beyond it, a placement is taken to go wrong.
const maxPlacementSteps = 100_000

// placementModel is some machines and their pods as kube-scheduler finds them. It knows nothing of the plan,
// and may put any pod wherever it fits, in any order.
type placementModel struct {
	needs []amounts
	pods  counts
	hosts []host
}

type host struct {
	room  amounts
	price float64
	// reach lists the kinds that may land here, and sure those of them that are certain to be allowed to.
	reach, sure []int
}

// alwaysWorks reports whether every placement leaves room for every pod.
func (b placementModel) alwaysWorks() bool {
	if lo.EveryBy(lo.Range(len(b.pods)), b.cannotBeCrowdedOut) {
		return true
	}
	leftovers, ok := b.leftovers(lo.Range(len(b.hosts)))
	return ok && lo.EveryBy(leftovers, counts.empty)
}

// cannotBeCrowdedOut is a quick proof, which settles pods of like size in any number: the kind's
// hosts have a slot for every pod that may come to them, even if each is as large as the largest.
func (b placementModel) cannotBeCrowdedOut(k int) bool {
	slots, rivals := 0, b.pods.only(k, b.pods[k])
	for _, h := range b.hosts {
		if slices.Contains(h.sure, k) {
			largest := make(amounts, len(h.room))
			for _, rival := range h.reach {
				largest.raise(b.needs[rival])
				rivals[rival] = b.pods[rival]
			}
			slots += h.room.holds(largest)
		}
	}
	return slots >= lo.Sum(rivals)
}

// leftovers returns each set of pods that can be left pending once some hosts take no more. It fails if there are too many ways.
func (b placementModel) leftovers(hosts []int) ([]counts, bool) {
	// A state is the pods left, followed by a 1 for each kind for which an earlier host still has room.
	n, steps := len(b.pods), 0
	states := []counts{append(slices.Clone(b.pods), make(counts, n)...)}
	for _, i := range hosts {
		h, next := b.hosts[i], map[string]counts{}
		var fill func(state counts, room amounts, kinds []int)
		fill = func(state counts, room amounts, kinds []int) {
			if steps++; steps > maxPlacementSteps {
				return
			}
			if len(kinds) == 0 {
				state = slices.Clone(state)
				for _, k := range h.sure {
					state[n+k] |= min(1, room.holds(b.needs[k]))
				}
				next[state.key()] = state
				return
			}
			k := kinds[0]
			for taken := range min(state[k], room.holds(b.needs[k])) + 1 {
				state[k] -= taken
				fill(state, room.less(b.needs[k], taken), kinds[1:])
				state[k] += taken
			}
		}
		for _, state := range states {
			fill(state, h.room, h.reach)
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

// first returns the hosts to launch before the others: those that the fewest kinds can take, and among them the
// cheapest. It returns nil if all hosts are alike, so that no order helps.
func (b placementModel) first() []int {
	least := slices.MinFunc(b.hosts, func(x, y host) int {
		return cmp.Or(cmp.Compare(len(x.reach), len(y.reach)), cmp.Compare(x.price, y.price))
	})
	first := lo.Filter(lo.Range(len(b.hosts)), func(i, _ int) bool {
		return b.hosts[i].price == least.price && slices.Equal(b.hosts[i].reach, least.reach)
	})
	if len(first) == len(b.hosts) {
		return nil
	}
	return first
}

// group returns the hosts that compete with one for pods, directly or through others, and that one.
func (b placementModel) group(start int) []int {
	group, joined, seen := []int{start}, map[int]bool{start: true}, map[int]bool{}
	for i := 0; i < len(group); i++ {
		for _, k := range b.hosts[group[i]].reach {
			if seen[k] {
				continue
			}
			seen[k] = true
			for j, h := range b.hosts {
				if !joined[j] && slices.Contains(h.reach, k) {
					group, joined[j] = append(group, j), true
				}
			}
		}
	}
	return group
}
