package e2e

import (
	"maps"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

const (
	fourT4s    = "Standard_NC64as_T4_v3"
	eightV100s = "Standard_ND40rs_v2"
)

// shape is what a pod asks for.
type shape struct {
	gpus, cpus, gib int
	model           string
}

var oneGPU, twoGPUs, eightGPUs = shape{gpus: 1, cpus: 2, gib: 8}, shape{gpus: 2, cpus: 2, gib: 8}, shape{gpus: 8, cpus: 2, gib: 8}

func (s shape) options(pool string) []h.PodOption {
	options := []h.PodOption{h.InPool(pool), h.CPU(strconv.Itoa(s.cpus)), h.Memory(strconv.Itoa(s.gib) + "Gi")}
	if s.gpus > 0 {
		options = append(options, h.GPUs(s.gpus))
	}
	if s.model != "" {
		options = append(options, h.Select(v1alpha1.LabelInstanceGPUName, s.model))
	}
	return options
}

func (s shape) times(n int) []shape { return lo.Times(n, func(int) shape { return s }) }

// submit creates pods for a pool, in order and in one batch.
func (c cluster) submit(pool string, shapes ...shape) {
	c.t.Helper()
	for i, s := range shapes {
		c.Create(h.Pod(pool+"-"+strconv.Itoa(i), s.options(pool)...))
	}
}

// openPools creates the default class and the pools, and waits until all can launch.
func (c cluster) openPools(pools ...*karpv1.NodePool) {
	c.t.Helper()
	c.Create(h.NodeClass("default"))
	for _, pool := range pools {
		c.Create(pool)
	}
	for _, pool := range pools {
		c.soonAs(c.condition(pool, "Ready", "True", ""))
	}
}

func (c cluster) claimsOf(pool string) []karpv1.NodeClaim {
	return c.Claims(client.MatchingLabels{karpv1.NodePoolLabelKey: pool})
}

// fleetIs checks how many machines of each size a pool has.
func (c cluster) fleetIs(pool string, want map[string]int) func() error {
	return func() error {
		got := lo.CountValuesBy(c.claimsOf(pool), func(claim karpv1.NodeClaim) string { return claim.Labels[corev1.LabelInstanceTypeStable] })
		return h.Expect(maps.Equal(got, want), "pool %s has %v, want %v", pool, got, want)
	}
}

func (c cluster) metricIs(want float64, name string, labels ...string) func() error {
	return func() error {
		got, err := c.Metric(name, labels...)
		return h.Expect(err == nil && math.Abs(got-want) < 1e-6, "%s is %v (%v), want %v", name, got, err, want)
	}
}

func eagerToConsolidate() h.PoolOption {
	return h.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s")
}

func TestFleetIsSplitAndStays(t *testing.T) {
	c := start(t, onMachines())
	c.openPools(h.NodePool("serve", eagerToConsolidate()), h.NodePool("train", eagerToConsolidate()))
	c.submit("serve", oneGPU.times(8)...)
	c.submit("train", eightGPUs)
	c.Eventually("the pods run", eventually, all(c.Settled(9), c.noPodPending))
	c.check(c.fleetIs("serve", map[string]int{t4: 8}), c.fleetIs("train", map[string]int{eightV100s: 1}), c.creates(9),
		c.EventSays("Split", "8 pods get 8 "+t4+" at $4.208 an hour, in place of one "+eightV100s+" at $22.032"),
		c.metricIs(1, "joiner_fleet_splits_total"), c.metricIs(22.032-4.208, "joiner_fleet_hourly_savings_dollars_total", "nodepool=serve"))
	c.Consistently("consolidation leaves the fleet alone", aWhile, c.untouched())
}

func TestFleetLaunchesSmallMachinesFirstAcrossAKill(t *testing.T) {
	c := start(t, h.RealTimers(), h.BootDelay(35*time.Second))
	c.openPools(h.NodePool("mixed"))
	c.submit("mixed", append(oneGPU.times(6), twoGPUs)...)
	c.Eventually("the large pod says why it waits", soon, c.EventSays("WaitingForSmallerNodes", "--split-wait"))
	c.RestartController()
	c.Eventually("the pods run", eventually, c.while(c.atMostMachines(5), all(c.Settled(5), c.noPodPending)))
	c.check(c.fleetIs("mixed", map[string]int{t4: 4, fourT4s: 1}), c.creates(5))
}

func TestFleetOptOutAndReplacementsStayWhole(t *testing.T) {
	c := start(t)
	pool := h.NodePool("whole")
	metav1.SetMetaDataAnnotation(&pool.ObjectMeta, v1alpha1.AnnotationSplit, "false")
	c.openPools(pool)
	c.Create(h.Deployment("serve", 4, oneGPU.options("whole")...))
	c.Eventually("the pods run on one machine", eventually, all(c.Settled(1), c.PodsRunning("serve")))

	replaced := c.replaced(1)
	c.Update(pool, func() {
		delete(pool.Annotations, v1alpha1.AnnotationSplit)
		h.Label("revision", "2")(pool)
	})
	c.Eventually("drift replaces the machine", eventually, replaced)
	c.check(c.fleetIs("whole", map[string]int{fourT4s: 1}), c.creates(2))
}

func TestFleetFlagRestoresCoresLoop(t *testing.T) {
	c := start(t, h.ControllerArgs("--split-claims=false"))
	c.openPools(h.NodePool("serve"))
	c.submit("serve", oneGPU.times(8)...)
	c.Eventually("the pods run", eventually, all(c.Settled(1), c.noPodPending))
	c.check(c.fleetIs("serve", map[string]int{eightV100s: 1}))
}
