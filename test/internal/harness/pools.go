package harness

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// NodeClass returns an AzureNodeClass, whose spec is empty unless changes fill it.
func NodeClass(name string, changes ...func(*v1alpha1.AzureNodeClassSpec)) *v1alpha1.AzureNodeClass {
	class := &v1alpha1.AzureNodeClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, change := range changes {
		change(&class.Spec)
	}
	return class
}

// PoolOption changes a NodePool.
type PoolOption func(*karpv1.NodePool)

// NodePool returns a pool of amd64 on-demand machines of the NodeClass "default". It removes empty
// nodes at once, and leaves the others alone.
func NodePool(name string, options ...PoolOption) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("Never")
	pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "100%"}}
	defaults := []PoolOption{
		Class("default"),
		Require(corev1.LabelArchStable, corev1.NodeSelectorOpIn, karpv1.ArchitectureAmd64),
		Require(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand),
		Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"),
	}
	for _, option := range append(defaults, options...) {
		option(pool)
	}
	return pool
}

// Class names the pool's AzureNodeClass.
func Class(name string) PoolOption {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: "AzureNodeClass", Name: name}
	}
}

// Require sets the pool's requirement for a label, in place of any that it had.
func Require(key string, operator corev1.NodeSelectorOperator, values ...string) PoolOption {
	return func(pool *karpv1.NodePool) {
		spec := &pool.Spec.Template.Spec
		spec.Requirements = append(
			slices.DeleteFunc(spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key }),
			karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: operator, Values: values})
	}
}

func Sizes(sizes ...string) PoolOption {
	return Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, sizes...)
}

func Zones(zones ...string) PoolOption {
	return Require(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zones...)
}

// Taint adds a NoSchedule taint to the pool's nodes.
func Taint(key, value string) PoolOption {
	return func(pool *karpv1.NodePool) {
		spec := &pool.Spec.Template.Spec
		spec.Taints = append(spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule})
	}
}

// Label adds a label to the pool's nodes.
func Label(key, value string) PoolOption {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Template.Labels = lo.Assign(pool.Spec.Template.Labels, map[string]string{key: value})
	}
}

// Replicas makes the pool static.
func Replicas(n int64) PoolOption {
	return func(pool *karpv1.NodePool) { pool.Spec.Replicas = &n }
}

// Consolidate sets which nodes are consolidated, and after how long: a duration, or Never.
func Consolidate(policy karpv1.ConsolidationPolicy, after string) PoolOption {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Disruption.ConsolidationPolicy = policy
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration(after)
	}
}
