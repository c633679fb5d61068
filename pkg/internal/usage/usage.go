// Package usage says what each node costs, and how many of its GPUs pods have asked for.
// The metrics and kubectl joiner status both read it, so that they agree.
package usage

import (
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Cluster is what Measure reads. It changes none of it.
type Cluster struct {
	NodeClaims []karpv1.NodeClaim
	Nodes      []corev1.Node
	Pods       []corev1.Pod
	// ResourceClaims tell which GPUs of a DRA node are taken. Without them, all seem idle.
	ResourceClaims []resourcev1.ResourceClaim
}

// Node is one NodeClaim's cost and use.
type Node struct {
	Claim *karpv1.NodeClaim
	// Node is nil until it has joined.
	Node *corev1.Node
	// Billed is false before the launch, and after one that was given up.
	Billed bool
	// Price is the list price at launch, in US dollars an hour. It is zero if unknown or not billed.
	Price float64
	// GPUs is the number of cards.
	GPUs int64
	// Devices is what pods can ask for: cards, MIG instances or time slices.
	Devices int64
	// UsedDevices is how many of them pods hold. That says nothing of how busy they are.
	UsedDevices int64
	// Initialized is false while the node is still coming up. Its GPUs are then neither used nor idle.
	Initialized bool
}

// UsedGPUs is UsedDevices in cards.
func (n Node) UsedGPUs() float64 { return n.share(float64(n.GPUs), n.UsedDevices) }

// IdleGPUs is the cards, or parts of them, that no pod holds.
func (n Node) IdleGPUs() float64 { return n.share(float64(n.GPUs), n.idleDevices()) }

// IdleCost is the idle GPUs' share of the node's whole price.
func (n Node) IdleCost() float64 { return n.share(n.Price, n.idleDevices()) }

func (n Node) idleDevices() int64 {
	if !n.Initialized {
		return 0
	}
	return n.Devices - n.UsedDevices
}

func (n Node) share(whole float64, devices int64) float64 {
	if devices == 0 {
		return 0
	}
	return whole * float64(devices) / float64(n.Devices)
}

// Total sums up nodes. Costs are in US dollars an hour, and GPUs in cards.
type Total struct {
	// Nodes counts those that are billed, and Unpriced those of them that Cost leaves out.
	Nodes, Unpriced    int
	Cost, IdleCost     float64
	GPUs               int64
	UsedGPUs, IdleGPUs float64
}

// Sum adds up nodes.
func Sum(nodes []Node) Total {
	var t Total
	for _, n := range nodes {
		if !n.Billed {
			continue
		}
		t.Nodes++
		if n.Price == 0 {
			t.Unpriced++
		}
		t.Cost += n.Price
		t.IdleCost += n.IdleCost()
		t.GPUs += n.GPUs
		t.UsedGPUs += n.UsedGPUs()
		t.IdleGPUs += n.IdleGPUs()
	}
	return t
}

// Measure returns one Node for each of the cluster's NodeClaims, in their order.
func Measure(c Cluster) []Node {
	byID := map[string]*corev1.Node{}
	for i := range c.Nodes {
		if id := c.Nodes[i].Spec.ProviderID; id != "" {
			byID[id] = &c.Nodes[i]
		}
	}
	held := devicesHeld(c)
	nodes := make([]Node, len(c.NodeClaims))
	for i := range c.NodeClaims {
		claim := &c.NodeClaims[i]
		n := &nodes[i]
		n.Claim, n.Node = claim, byID[claim.Status.ProviderID]
		n.Billed = claim.Status.ProviderID != "" && claim.Annotations[v1alpha1.AnnotationLaunchFailure] == ""
		if !n.Billed {
			continue
		}
		n.Price = price(claim)
		n.GPUs = count(claim, v1alpha1.LabelInstanceGPUCount)
		n.Devices = max(n.GPUs, count(claim, v1alpha1.LabelGPUDevices))
		if n.Node != nil {
			n.UsedDevices = min(held[n.Node.Name], n.Devices)
			n.Initialized = initialized(claim)
		}
	}
	return nodes
}

// initialized avoids the claim's StatusConditions, which writes to the claim.
func initialized(claim *karpv1.NodeClaim) bool {
	for _, c := range claim.Status.Conditions {
		if c.Type == karpv1.ConditionTypeInitialized {
			return c.Status == metav1.ConditionTrue
		}
	}
	return false
}

// price takes anything but a positive number for unknown: one NaN would spoil every sum.
func price(claim *karpv1.NodeClaim) float64 {
	p, err := strconv.ParseFloat(claim.Annotations[v1alpha1.AnnotationHourlyPrice], 64)
	if err != nil || math.IsNaN(p) || math.IsInf(p, 0) {
		return 0
	}
	return max(p, 0)
}

func count(claim *karpv1.NodeClaim, label string) int64 {
	n, err := strconv.ParseInt(claim.Labels[label], 10, 32)
	if err != nil {
		return 0
	}
	return max(n, 0)
}
