package planner

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/samber/lo"
)

func randomAmounts(r *rand.Rand, gpus, cpus int64) amounts {
	return amounts{r.Int64N(gpus + 1), 1 + r.Int64N(cpus), 1 + r.Int64N(cpus)}
}

func randomPacker(r *rand.Rand, groups int) *packer {
	p := &packer{prices: map[string]float64{}}
	for range groups {
		p.needs, p.overheads = append(p.needs, randomAmounts(r, 2, 6)), append(p.overheads, amounts{0, 1, 0})
	}
	rooms := append(lo.Times(5, func(int) amounts { return randomAmounts(r, 4, 24) }), amounts{8, 48, 48})
	for i, room := range rooms {
		price := (float64(room[0]) + float64(room[1])/10) * (0.5 + 2*r.Float64())
		p.shapes = append(p.shapes, shape{room, lo.Times(groups, func(int) float64 { return lo.Ternary(i < 5 && r.IntN(6) == 0, impossible, price) })})
	}
	return p
}

// each lists the group of every pod.
func each(pods counts) []int {
	return lo.FlatMap(pods, func(n, k int) []int { return slices.Repeat([]int{k}, n) })
}

// bruteForce returns the lowest price for the pods, by trying each pod on every machine so far and on a new one.
func bruteForce(p *packer, pods []int, machines [][]int) float64 {
	if len(pods) == 0 {
		return lo.SumBy(machines, func(on []int) float64 { return plainPrice(p, on) })
	}
	best := bruteForce(p, pods[1:], append(slices.Clone(machines), pods[:1]))
	for i := range machines {
		joined := slices.Clone(machines)
		joined[i] = append(slices.Clone(joined[i]), pods[0])
		best = min(best, bruteForce(p, pods[1:], joined))
	}
	return best
}

func plainPrice(p *packer, pods []int) float64 {
	best := impossible
	for _, s := range p.shapes {
		price := lo.Max(lo.Map(pods, func(k, _ int) float64 { return s.prices[k] }))
		for d, room := range s.room {
			if p.overheads[0][d]+lo.SumBy(pods, func(k int) int64 { return p.needs[k][d] }) > room {
				price = impossible
			}
		}
		best = min(best, price)
	}
	return best
}

func checkBins(t *testing.T, seed uint64, p *packer, pods counts, bins []counts) {
	t.Helper()
	for i, bin := range bins {
		pods = pods.plus(bin, -1)
		for _, other := range bins[:i] {
			if plainPrice(p, each(bin.plus(other, 1))) < plainPrice(p, each(bin))+plainPrice(p, each(other))-1e-9 {
				t.Errorf("seed %d: consolidation would join %v and %v", seed, bin, other)
			}
		}
	}
	if slices.Min(pods) < 0 || !pods.empty() || p.total(bins) == impossible {
		t.Errorf("seed %d: the bins %v leave %v, and cost %v", seed, bins, pods, p.total(bins))
	}
}

func TestPackingMatchesExhaustiveSearch(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		groups := 1 + r.IntN(4)
		p, pods := randomPacker(r, groups), counts(lo.Times(groups, func(int) int { return 1 + r.IntN(7/groups) }))
		bins := p.pack(t.Context(), pods, 0)
		checkBins(t, seed, p, pods, bins)
		if got, want := p.total(bins), bruteForce(p, each(pods), nil); math.Abs(got-want) > 1e-4 {
			t.Errorf("seed %d: %v costs %v, and the optimum is %v", seed, bins, got, want)
		}
	}
}

func TestPackingBeyondTheExactSearchStaysNearTheOptimum(t *testing.T) {
	const seeds = 20
	mean := 0.0
	for seed := range uint64(seeds) {
		p, pods := randomPacker(rand.New(rand.NewPCG(seed, 1)), 4), counts{9, 8, 7, 6}
		if exactSteps(pods) <= maxExactSteps {
			t.Fatal("the exact search covers these pods")
		}
		bins := p.pack(t.Context(), pods, 0)
		checkBins(t, seed, p, pods, bins)
		mean += p.total(bins) / p.total(p.exact(pods, 0)) / seeds
	}
	if t.Logf("%.4f times the optimum", mean); mean > 1.05 {
		t.Error("want at most 1.05")
	}
}

// strands tries every order in which kube-scheduler could bind the pods, and reports whether any leaves a pod pending.
func strands(b placementModel, rooms []amounts, pods counts, seen map[string]bool) bool {
	key := pods.key() + counts(lo.Map(lo.Flatten(rooms), func(n int64, _ int) int { return int(n) })).key()
	if seen[key] {
		return false
	}
	seen[key] = true
	stuck := !pods.empty()
	for i, h := range b.nodes {
		for _, k := range h.possible {
			if pods[k] > 0 && rooms[i].holds(b.needs[k]) > 0 {
				stuck = stuck && !slices.Contains(h.certain, k)
				next := slices.Clone(rooms)
				next[i] = rooms[i].less(b.needs[k], 1)
				if strands(b, next, pods.plus(pods.only(k, 1), -1), seen) {
					return true
				}
			}
		}
	}
	return stuck
}

func TestPlacementMatchesExhaustiveSearch(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 2))
		var b placementModel
		for range 1 + r.IntN(3) {
			b.needs, b.pods = append(b.needs, randomAmounts(r, 2, 4)), append(b.pods, 1+r.IntN(2))
		}
		for range 2 + r.IntN(3) {
			h := plannedNode{room: randomAmounts(r, 6, 14)}
			h.possible = lo.Filter(lo.Range(len(b.pods)), func(int, int) bool { return r.IntN(8) > 0 })
			h.certain = lo.Filter(h.possible, func(int, int) bool { return r.IntN(8) > 0 })
			b.nodes = append(b.nodes, h)
		}
		want := !strands(b, lo.Map(b.nodes, func(h plannedNode, _ int) amounts { return h.room }), b.pods, map[string]bool{})
		if verdicts[want]++; b.alwaysWorks() != want {
			t.Errorf("seed %d: every placement works: %t, but the planner disagrees, on %+v", seed, want, b)
		}
	}
	if min(verdicts[true], verdicts[false]) < 100 {
		t.Errorf("nearly all models get the same verdict: %v", verdicts)
	}
}
