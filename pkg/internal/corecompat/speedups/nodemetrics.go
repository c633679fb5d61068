package speedups

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

var (
	allocatable    = gauge("nodes_allocatable", "What a node offers to pods.")
	overhead       = gauge("nodes_system_overhead", "A node's capacity, less what it offers to pods.")
	podRequests    = gauge("nodes_total_pod_requests", "The requests of all pods on a node.")
	podLimits      = gauge("nodes_total_pod_limits", "The limits of all pods on a node.")
	daemonRequests = gauge("nodes_total_daemon_requests", "The requests of the DaemonSets' pods on a node.")
	daemonLimits   = gauge("nodes_total_daemon_limits", "The limits of the DaemonSets' pods on a node.")
	lifetime       = gauge("nodes_current_lifetime_seconds", "The time since a node was created.")
	utilization    = gauge("cluster_utilization_percent", "How much of what all nodes offer is requested by pods.")
)

func gauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("karpenter_"+name, help, nil, nil)
}

// NodeMetrics stands in for core's controller of node metrics, and computes the same series when they are scraped.
// Core keeps a dozen series for each node in memory, each with its own copy of every well-known label, and rebuilds
// them every five seconds. With AKS's fifty labels, that was over half of the controller's heap.
type NodeMetrics struct{ Cluster *state.Cluster }

// Register implements controller.Controller.
func (m NodeMetrics) Register(context.Context, manager.Manager) error {
	return metrics.Registry.Register(m)
}

// Describe declares nothing, because core has already registered empty gauges under these names.
func (NodeMetrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m NodeMetrics) Collect(out chan<- prometheus.Metric) {
	offered, requested := corev1.ResourceList{}, corev1.ResourceList{}
	keys := sets.List(karpv1.WellKnownLabels)
	for _, n := range m.Cluster.DeepCopyNodes() {
		if n.Node == nil {
			continue
		}
		labels, status := nodeLabels(n, keys), n.Node.Status
		out <- sample{lifetime, labels, time.Since(n.Node.CreationTimestamp.Time).Seconds()}
		for desc, list := range map[*prometheus.Desc]corev1.ResourceList{
			allocatable: status.Allocatable, overhead: resources.Subtract(status.Capacity, status.Allocatable),
			podRequests: n.PodRequests(), podLimits: n.PodLimits(), daemonRequests: n.DaemonSetRequests(), daemonLimits: n.DaemonSetLimits(),
		} {
			for name, amount := range list {
				out <- sample{desc, withResource(labels, name), amount.AsFloat64Slow()}
			}
		}
		resources.MergeInto(offered, n.Allocatable())
		resources.MergeInto(requested, n.PodRequests())
	}
	for name, total := range offered {
		if used := requested[name]; !total.IsZero() {
			out <- sample{utilization, withResource(nil, name), 100 * used.AsFloat64Slow() / total.AsFloat64Slow()}
		}
	}
}

// nodeLabels turns each well-known label into a metric label without its prefix. If two then share a name, the first that the node has is used.
func nodeLabels(n *state.StateNode, keys []string) (pairs []*dto.LabelPair) {
	values := map[string]string{"node_name": n.Node.Name, "phase": string(n.Node.Status.Phase), "managed": strconv.FormatBool(n.Managed())}
	for _, key := range keys {
		if _, name, prefixed := strings.Cut(key, "/"); prefixed && values[snakeCase(name)] == "" {
			values[snakeCase(name)] = n.Node.Labels[key]
		}
	}
	for name, value := range values {
		pairs = append(pairs, &dto.LabelPair{Name: &name, Value: &value})
	}
	return pairs
}

func withResource(labels []*dto.LabelPair, name corev1.ResourceName) []*dto.LabelPair {
	return append(slices.Clip(labels), &dto.LabelPair{Name: new("resource_type"), Value: new(snakeCase(string(name)))})
}

func snakeCase(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

// sample is one series. Unlike Prometheus's constant metrics, the samples of one node share their labels.
type sample struct {
	desc   *prometheus.Desc
	labels []*dto.LabelPair
	value  float64
}

func (s sample) Desc() *prometheus.Desc { return s.desc }

func (s sample) Write(m *dto.Metric) error {
	m.Label, m.Gauge = s.labels, &dto.Gauge{Value: &s.value}
	return nil
}
