package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// pluginStartup is how long a new node may take to pull and start its plug-in before that counts as a failure.
const pluginStartup = 5 * time.Minute

func (c cluster) checkDevicePlugin(ctx context.Context) []Finding {
	var gpuNodes corev1.NodeList
	var daemons appsv1.DaemonSetList
	err := cmp.Or(c.Client.List(ctx, &gpuNodes, client.HasLabels{v1alpha1.LabelGPUPlugin}), c.Client.List(ctx, &daemons))
	findings := c.eachPool(ctx, func(p pool) []Finding {
		gpus := lo.Filter(p.offers, func(o offerings.Offer, _ int) bool { return o.Size.GPU.Count > 0 && o.Size.Unusable == "" })
		switch {
		case len(gpus) == 0:
			return nil
		case err != nil:
			return []Finding{unreadable("the Nodes and DaemonSets", err)}
		}
		// If a pool allows both NVIDIA and AMD GPUs, its author most likely had NVIDIA in mind.
		offer := lo.FindOrElse(gpus, gpus[0], func(o offerings.Offer) bool { return o.Size.GPU.Manufacturer == backend.NVIDIA })
		expected := c.expectPlugin(p, offer, daemons.Items)
		if seen, ok := c.observePlugin(p, gpuNodes.Items, expected); ok {
			return []Finding{seen}
		}
		if expected.Status == Fail && len(gpus) < len(p.offers) {
			// The pool also allows sizes without GPUs and may never launch a GPU node, so this is only a warning.
			expected.Status = Warn
		}
		return []Finding{expected}
	})
	if len(findings) == 0 {
		return []Finding{Skipped.says("not checked, because no NodePool allows a GPU")}
	}
	return lo.Uniq(findings)
}

// observePlugin checks that the pool's Ready GPU nodes advertise their GPUs. It skips DRA nodes, and returns false if no node is left.
func (c cluster) observePlugin(p pool, all []corev1.Node, expected Finding) (Finding, bool) {
	var offering int
	var withoutGPUs []*corev1.Node
	for _, node := range lo.ToSlicePtr(all) {
		if node.Labels[karpv1.NodePoolLabelKey] != p.Name || node.Labels[v1alpha1.LabelGPUPlugin] == v1alpha1.GPUPluginDRA || !nodes.Ready(node) {
			continue
		}
		if gpus := node.Status.Allocatable[backend.GPU{Manufacturer: node.Labels[v1alpha1.LabelInstanceGPUManufacturer]}.Resource()]; gpus.IsZero() {
			withoutGPUs = append(withoutGPUs, node)
		} else {
			offering++
		}
	}
	if len(withoutGPUs) == 0 {
		return Pass.says("NodePool %s: each of its Ready GPU nodes offers GPUs, %d in all", p.Name, offering), offering > 0
	}
	overdue := slices.ContainsFunc(withoutGPUs, func(node *corev1.Node) bool { return c.Clock.Since(node.CreationTimestamp.Time) > pluginStartup })
	status := lo.Ternary(overdue || expected.Status == Fail && offering == 0, Fail, Warn)
	return status.says("NodePool %s: no GPU is offered by %s", p.Name, nodes.Names(withoutGPUs)).
		fix("%s", cmp.Or(expected.Remedy, "give a new node a few minutes, then read the log of the plug-in's pod on it")), true
}

// expectPlugin predicts whether a device plug-in or DRA driver would advertise the GPUs of a new node of the pool.
func (c cluster) expectPlugin(p pool, offer offerings.Offer, daemons []appsv1.DaemonSet) Finding {
	gpu := offer.Size.GPU
	what, hints, remedy := "device plug-in", []string{"device-plugin"}, "set devicePlugin.enabled=true in the chart, or see docs/gpus.md for the other ways"
	switch gpu.Plugin {
	case v1alpha1.GPUPluginManaged:
		return Pass.says("NodePool %s: the platform runs the device plug-in", p.Name)
	case v1alpha1.GPUPluginOperator:
		return c.expectOperator(p, gpu.Manufacturer)
	case v1alpha1.GPUPluginDRA:
		what, hints, remedy = "DRA driver", []string{"dra-driver", "gpu-kubelet-plugin"}, "install the DRA driver, as in docs/gpus.md"
	}
	candidates := lo.Filter(daemons, func(d appsv1.DaemonSet, _ int) bool {
		return mentions(d, gpu.Manufacturer) && slices.ContainsFunc(hints, func(hint string) bool { return mentions(d, hint) })
	})
	if len(candidates) == 0 {
		return Fail.says("NodePool %s can start GPU nodes, and no DaemonSet looks like a %s for them", p.Name, what).fix("%s", remedy)
	}
	discovery := slices.ContainsFunc(daemons, func(d appsv1.DaemonSet) bool { return mentions(d, "node-feature-discovery") })
	findings := lo.Map(candidates, func(d appsv1.DaemonSet, _ int) Finding { return wouldRun(d, p, offer, discovery) })
	rank := map[Status]int{Pass: 0, Warn: 1, Fail: 2}
	return slices.MinFunc(findings, func(a, b Finding) int { return rank[a.Status] - rank[b.Status] })
}

func mentions(d appsv1.DaemonSet, word string) bool {
	return strings.Contains(d.Name, word) || slices.ContainsFunc(d.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		return strings.Contains(c.Image+" "+strings.Join(c.Command, " "), word)
	})
}

// wouldRun judges whether a DaemonSet would run on the pool's new nodes. It may select labels that Joiner does not set only if Node Feature Discovery
// runs (discovery), which may add those labels later.
func wouldRun(d appsv1.DaemonSet, p pool, offer offerings.Offer, discovery bool) Finding {
	pod, template := &corev1.Pod{Spec: d.Spec.Template.Spec}, p.Spec.Template
	node := &corev1.Node{}
	node.Labels = lo.Assign(offer.Labels(), template.Labels, map[string]string{karpv1.NodePoolLabelKey: p.Name})
	obstacle := scheduling.Taints(pending.Untolerated(pod, template.Spec.Taints)).ToleratesPod(pod)
	selected, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	if !selected {
		obstacle = cmp.Or(obstacle, err, scheduling.NewLabelRequirements(node.Labels).Intersects(scheduling.NewStrictPodRequirements(pod)))
	}
	subject := "NodePool " + p.Name + ": DaemonSet " + d.Namespace + "/" + d.Name
	switch {
	case obstacle != nil:
		return Fail.says("%s would not run on its GPU nodes: %v", subject, obstacle).fix("let the DaemonSet tolerate the pool's taints, and select its nodes")
	case !selected && !discovery:
		return Warn.says("%s selects nodes by labels that Joiner does not set, and Node Feature Discovery does not run", subject).
			fix("add those labels to the NodePool's template, or let the DaemonSet select %s", v1alpha1.LabelInstanceGPUManufacturer)
	default:
		return Pass.says("%s would run on its GPU nodes", subject)
	}
}

// expectOperator looks for the GPU Operator's CRD, because the operator creates its DaemonSets only once there is a GPU node.
func (c cluster) expectOperator(p pool, manufacturer string) Finding {
	kind := schema.GroupKind{Group: manufacturer + ".com", Kind: lo.Ternary(manufacturer == backend.AMD, "DeviceConfig", "ClusterPolicy")}
	switch _, err := c.Client.RESTMapper().RESTMapping(kind); {
	case meta.IsNoMatchError(err):
		return Fail.says("NodePool %s leaves driver and plug-in to the GPU Operator, and the cluster has no %s", p.Name, kind).fix("install the operator, as in docs/gpus.md")
	case err != nil:
		return unreadable("the cluster's kinds", err)
	default:
		return Pass.says("NodePool %s: the GPU Operator's API is installed", p.Name)
	}
}
