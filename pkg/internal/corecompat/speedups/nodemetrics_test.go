package speedups

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodemetrics "sigs.k8s.io/karpenter/pkg/controllers/metrics/node"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func TestNodeMetricsAreCores(t *testing.T) {
	ctx := options.ToContext(t.Context(), &options.Options{})
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{"cpu": resource.MustParse(cpu), "ephemeral-storage": resource.MustParse(memory), "nvidia.com/gpu": {}}
	}
	pod := func(name, owner string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: owner}}},
			Spec: corev1.PodSpec{NodeName: "a", Containers: []corev1.Container{{
				Resources: corev1.ResourceRequirements{Requests: amounts("250m", "1Gi"), Limits: amounts("1", "2Gi")},
			}}},
		}
	}
	c := fake.NewClientBuilder().WithObjects(pod("agent", "DaemonSet"), pod("web", "ReplicaSet")).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).Build()
	cluster := state.NewCluster(clock.RealClock{}, c, nil)
	for _, name := range []string{"a", "b"} {
		lo.Must0(cluster.UpdateNode(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelInstanceTypeStable: "big-" + name, "team": "x"}},
			Spec:       corev1.NodeSpec{ProviderID: name},
			Status:     corev1.NodeStatus{Capacity: amounts("4", "16Gi"), Allocatable: amounts("3860m", "15Gi")},
		}))
	}
	cluster.UpdateNodeClaim(&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "joined"}, Status: karpv1.NodeClaimStatus{ProviderID: "b"}})
	cluster.UpdateNodeClaim(&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "booting"}, Status: karpv1.NodeClaimStatus{ProviderID: "c"}})

	scrape := func() map[string]float64 {
		series := map[string]float64{}
		for _, family := range lo.Must(metrics.Registry.Gather()) {
			for _, m := range family.Metric {
				if strings.HasPrefix(family.GetName(), "karpenter_") && m.Gauge != nil {
					series[fmt.Sprint(family.GetName(), m.Label)] = m.Gauge.GetValue()
				}
			}
		}
		return series
	}
	// Core can register its gauges only once in a registry.
	defer func(r metrics.RegistererGatherer) { metrics.Registry = r }(metrics.Registry)
	metrics.Registry = prometheus.NewRegistry()
	lo.Must(nodemetrics.NewController(cluster).Reconcile(ctx))
	want := scrape()

	metrics.Registry = prometheus.NewRegistry()
	nodemetrics.NewController(cluster)
	lo.Must0(NodeMetrics{cluster}.Register(ctx, nil))
	if diff := cmp.Diff(want, scrape(), cmpopts.EquateApprox(1e-9, 0)); diff != "" || len(want) < 20 {
		t.Errorf("core has %d series; the difference is (-core +Joiner):\n%s", len(want), diff)
	}
}
