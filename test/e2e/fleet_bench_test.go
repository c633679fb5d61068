package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

const (
	seededMixes = 24
	// tolerance is the highest allowed ratio of Joiner's price to the optimum.
	tolerance = 1.05
)

// mix is the pods of one run, which has a NodePool of that name to itself.
type mix struct {
	name string
	pods []shape
}

// seededMix has one to three workloads, of ten pods at most. One mix in four names a GPU model.
func seededMix(seed int) mix {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	pick := func(from ...int) int { return from[r.IntN(len(from))] }
	m, model := mix{name: fmt.Sprintf("seed-%02d", seed)}, []string{"t4", "a100", "", "", "", "", "", ""}[r.IntN(8)]
	for range pick(1, 2, 2, 3, 3) {
		s := shape{gpus: pick(0, 1, 1, 1, 2, 4), cpus: pick(1, 2, 3, 4, 6, 8), gib: pick(2, 4, 8, 16, 32)}
		if s.gpus > 0 {
			s.model = model
		}
		m.pods = append(m.pods, s.times(lo.Ternary(s.gpus > 1, pick(1, 2), pick(2, 3, 4, 5)))...)
	}
	m.pods = lo.Slice(m.pods, 0, 10)
	r.Shuffle(len(m.pods), func(i, j int) { m.pods[i], m.pods[j] = m.pods[j], m.pods[i] })
	return m
}

func (m mix) String() string {
	tally := lo.CountValues(m.pods)
	return strings.Join(lo.Map(lo.Uniq(m.pods), func(s shape, _ int) string {
		return fmt.Sprintf("%dx%d%s/%d/%d", tally[s], s.gpus, lo.Ternary(s.model == "", "", ":"+s.model), s.cpus, s.gib)
	}), " ")
}

// runMixes runs some mixes side by side, on a sandbox that is gone once the sub-benchmark ends.
func runMixes(b *testing.B, mixes []mix, options ...h.Option) cluster {
	c := cluster{h.Start(b, append(options, h.RealTimers())...), b}
	c.openPools(lo.Map(mixes, func(m mix, _ int) *karpv1.NodePool { return h.NodePool(m.name) })...)
	// Submitting all mixes at once would overload the API server on a small computer.
	for batch := range slices.Chunk(mixes, 3) {
		for _, m := range batch {
			c.submit(m.name, m.pods...)
		}
		c.Eventually("claims for "+batch[0].name, soon, func() error { return h.Expect(len(c.claimsOf(batch[0].name)) > 0, "there are none") })
	}
	c.Eventually("the pods run", eventually, c.atRest)
	return c
}

// BenchmarkFleetPrice prices the machines that end up running each mix, with Joiner's loop and with core's.
func BenchmarkFleetPrice(b *testing.B) {
	examples := []mix{
		{"eight", oneGPU.times(8)},
		{"eight-t4", shape{gpus: 1, cpus: 2, gib: 8, model: "t4"}.times(8)},
		{"six-and-one", append(oneGPU.times(6), twoGPUs)},
	}
	mixes := slices.Concat(lo.Times(seededMixes, func(i int) mix { return seededMix(i + 1) }), examples)
	var joiner, core map[string]market
	var sizes market
	launches := 0
	// Run the mixes in two halves, because one cluster would reach AKS's limit on agent pools.
	for _, half := range lo.Chunk(mixes, (len(mixes)+1)/2) {
		b.Run("joiner", func(b *testing.B) {
			c := runMixes(b, half)
			joiner, launches = lo.Assign(joiner, c.inUse()), launches+c.Calls().Creates
		})
	}
	b.Run("core", func(b *testing.B) {
		c := runMixes(b, mixes, h.ControllerArgs("--split-claims=false"))
		core, sizes = c.inUse(), c.survey()
	})
	if len(joiner) != len(mixes) || len(core) != len(mixes) {
		b.Fatal("some mixes did not run")
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nmix\tpods x GPUs/CPUs/GiB\tJoiner $/h\tcore $/h\toptimum $/h\ton core's GPU models\tJoiner/optimum")
	var joinerRatio, coreRatio, saved, savedByModel float64
	for i, m := range mixes {
		ours, theirs := joiner[m.name].price(), core[m.name].price()
		optimum, sameModels := sizes.optimum(m.pods), sizes.withModelsOf(core[m.name]).optimum(m.pods)
		fmt.Fprintf(table, "%s\t%s\t%.3f\t%.3f\t%.3f\t%.3f\t%.3f\n", m.name, m, ours, theirs, optimum, sameModels, ours/optimum)
		if ours > theirs+1e-6 || ours < optimum-1e-6 {
			b.Errorf("%s: Joiner pays %.3f, which is not between the optimum, %.3f, and core's %.3f", m.name, ours, optimum, theirs)
		}
		if i < seededMixes {
			joinerRatio, coreRatio = joinerRatio+ours/optimum/seededMixes, coreRatio+theirs/optimum/seededMixes
			saved, savedByModel = saved+theirs-ours, savedByModel+max(0, sameModels-ours)
		}
	}
	if err := table.Flush(); err != nil {
		b.Fatal(err)
	}
	if joinerRatio > tolerance {
		b.Errorf("Joiner pays %.3f times the optimum on average, want at most %v", joinerRatio, tolerance)
	}
	used := lo.SumBy(lo.Values(joiner), func(m market) int { return len(m) })
	fmt.Printf("\nOver %d seeded mixes, Joiner pays %.3f times the optimum on average, and core alone %.3f times.\n", seededMixes, joinerRatio, coreRatio)
	fmt.Printf("That saves $%.2f an hour, of which $%.2f takes a cheaper GPU model. %d of %d launches ran no pod.\n\n", saved, savedByModel, launches-used, launches)
}

// BenchmarkFleetStaysPut watches a split for five minutes, in a pool that consolidates at once.
func BenchmarkFleetStaysPut(b *testing.B) {
	c := cluster{h.Start(b, h.RealTimers()), b}
	c.openPools(h.NodePool("serve", eagerToConsolidate()))
	c.Create(h.Deployment("serve", 8, oneGPU.options("serve")...))
	c.Eventually("the pods run", eventually, all(c.PodsRunning("serve"), c.atRest))
	// No machine with a whole GPU is cheaper, for each GPU, than this one.
	c.check(c.fleetIs("serve", map[string]int{t4: 8}), c.creates(8))
	c.Consistently("no machine changes", 5*time.Minute, all(c.untouched(), c.podsStay("serve")))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(c.inUse()["serve"].price(), "$/h")
}

// BenchmarkFleetNoExtraLaunch runs six one-GPU pods and a two-GPU pod ten times, each time in a new pool. Machines boot
// slowly enough for core to plan again meanwhile, and the large pod has a different position in the batch from run to run.
func BenchmarkFleetNoExtraLaunch(b *testing.B) {
	c := cluster{h.Start(b, h.RealTimers(), h.BootDelay(20*time.Second)), b}
	pools := lo.Times(10, func(i int) *karpv1.NodePool { return h.NodePool(fmt.Sprintf("run-%d", i)) })
	c.openPools(pools...)
	for i, pool := range pools {
		c.submit(pool.Name, slices.Insert(oneGPU.times(6), i%7, twoGPUs)...)
		c.soonAs(func() error { return h.Expect(len(c.claimsOf(pool.Name)) > 0, "pool %s has no claim", pool.Name) })
	}
	c.Eventually("the pods run", eventually, c.atRest)
	for _, pool := range pools {
		c.check(c.fleetIs(pool.Name, map[string]int{t4: 4, fourT4s: 1}))
	}
	c.check(c.creates(5 * len(pools)))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(pools)), "clean-runs")
}
