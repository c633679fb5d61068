package e2e

import (
	"math"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// sizeFacts are read from a running machine.
type sizeFacts struct {
	price       float64
	model       string
	allocatable corev1.ResourceList
}

type market []sizeFacts

// survey launches one machine of every size that a pool allows, so that the optimum is computed from real nodes
// rather than from the planner's predictions.
func (c cluster) survey() market {
	c.t.Helper()
	c.Create(h.NodePool("survey"), h.Pod("first", h.InPool("survey"), h.CPU("1m"), h.OwnNode()))
	c.Eventually("the first pod runs", soon, c.PodsRunning("first"))
	allowed, _ := lo.Find(c.claimsOf("survey")[0].Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Key == corev1.LabelInstanceTypeStable
	})
	for i, size := range allowed.Values {
		c.Create(h.Pod("size-"+strconv.Itoa(i), h.InPool("survey"), h.OwnNode(), h.Select(corev1.LabelInstanceTypeStable, size)))
	}
	c.Eventually("every size runs", eventually, c.atRest)
	return c.inUse()["survey"]
}

// atRest passes once every pod runs and every claim is ready.
func (c cluster) atRest() error { return all(c.noPodPending, c.Settled(len(c.Claims())))() }

// inUse returns the machines that run pods, by pool.
func (c cluster) inUse() map[string]market {
	c.t.Helper()
	var pods corev1.PodList
	if err := c.Client.List(c.t.Context(), &pods); err != nil {
		c.t.Fatal(err)
	}
	nodes, fleets := lo.KeyBy(c.Nodes(), func(node corev1.Node) string { return node.Name }), map[string]market{}
	for _, claim := range c.Claims() {
		if !lo.ContainsBy(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == claim.Status.NodeName }) {
			continue
		}
		price, err := strconv.ParseFloat(claim.Annotations[v1alpha1.AnnotationHourlyPrice], 64)
		if err != nil {
			c.t.Fatalf("claim %s has no price: %v", claim.Name, err)
		}
		pool := claim.Labels[karpv1.NodePoolLabelKey]
		fleets[pool] = append(fleets[pool], sizeFacts{price, claim.Labels[v1alpha1.LabelInstanceGPUName], nodes[claim.Status.NodeName].Status.Allocatable})
	}
	return fleets
}

func (m market) price() float64 { return lo.SumBy(m, func(s sizeFacts) float64 { return s.price }) }

// withModelsOf returns the market without the GPU models that fleet does not use.
func (m market) withModelsOf(fleet market) market {
	return lo.Filter(m, func(s sizeFacts, _ int) bool {
		return s.model == "" || lo.ContainsBy(fleet, func(f sizeFacts) bool { return f.model == s.model })
	})
}

// optimum tries every way to divide the pods among machines.
func (m market) optimum(pods []shape) float64 {
	alone, best := make([]float64, 1<<len(pods)), make([]float64, 1<<len(pods))
	for set := 1; set < len(best); set++ {
		alone[set], best[set] = m.cheapest(lo.Filter(pods, func(_ shape, i int) bool { return set>>i&1 == 1 })), math.Inf(1)
		for subset := set; subset > 0; subset = (subset - 1) & set {
			best[set] = min(best[set], alone[subset]+best[set^subset])
		}
	}
	return best[len(best)-1]
}

func (m market) cheapest(pods []shape) float64 {
	sum := func(of func(shape) int) int64 { return int64(lo.SumBy(pods, of)) }
	price := math.Inf(1)
	for _, s := range m {
		if s.allocatable.Cpu().MilliValue() >= 1000*sum(func(p shape) int { return p.cpus }) &&
			s.allocatable.Memory().Value() >= sum(func(p shape) int { return p.gib })<<30 &&
			s.allocatable.Name("nvidia.com/gpu", "").Value() >= sum(func(p shape) int { return p.gpus }) &&
			lo.EveryBy(pods, func(p shape) bool { return p.model == "" || p.model == s.model }) {
			price = min(price, s.price)
		}
	}
	return price
}
