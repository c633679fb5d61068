package planner

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// solve has core's scheduler build one claim for some of an original claim's pods. It returns nil unless the pods fit on exactly one claim.
//
// The scheduler sees no other claim or node, so it cannot check rules between pods. It does not have to: the new claim stays in the original's NodePool
// and topology domains, so every rule that the original met still holds, with fewer pods on each node.
func (r *round) solve(ctx context.Context, orig *originalClaim, pods []*corev1.Pod) (*scheduler.NodeClaim, error) {
	// Core's scheduler resets the gauges of the controller that the context names, so the planner uses a name of its own.
	ctx = injection.WithControllerName(log.IntoContext(ctx, logr.Discard()), "fleet")
	opts := []scheduler.Options{scheduler.DisableReservedCapacityFallback, scheduler.MinValuesPolicy(options.FromContext(ctx).MinValuesPolicy)}
	if options.FromContext(ctx).PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, scheduler.IgnorePreferences)
	}

	nodePool := orig.pool.DeepCopy()
	// The scheduler need not check the NodePool's limits, because budget.fit checks them for all claims together.
	nodePool.Spec.Limits = nil
	domains := lo.PickByKeys(orig.claim.Requirements, r.topologyKeys.UnsortedList())
	nodePool.Spec.Template.Spec.Requirements = append(nodePool.Spec.Template.Spec.Requirements, domains.NodeSelectorRequirements()...)
	pools := []*karpv1.NodePool{nodePool}
	sizes := map[string][]*cloudprovider.InstanceType{nodePool.Name: slices.Clone(orig.pool.types)}

	volumes := lo.SliceToMap(pods, func(pod *corev1.Pod) (types.UID, []scheduling.Requirements) { return pod.UID, r.byPod[pod.UID].volumes })
	pods = lo.Map(pods, func(pod *corev1.Pod, _ int) *corev1.Pod { return withoutPodRules(pod) })
	daemons := lo.Map(r.daemons, func(pod *corev1.Pod, _ int) *corev1.Pod { return pod.DeepCopy() })

	topology, err := scheduler.NewTopology(ctx, r.Client, r.Cluster, nil, pools, sizes, pods, opts...)
	if err != nil {
		return nil, fmt.Errorf("counting topology domains, %w", err)
	}
	results, err := scheduler.NewScheduler(ctx, r.Client, pools, r.Cluster, nil, topology, sizes, daemons, event.Discard{}, r.Clock, volumes, nil, opts...).Solve(ctx, pods)
	if err != nil {
		return nil, err
	}
	results = results.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes)
	if len(results.PodErrors) > 0 || len(results.NewNodeClaims) != 1 {
		return nil, nil
	}
	return results.NewNodeClaims[0], nil
}

// withoutPodRules returns a copy of a pod without its pod affinity, pod anti-affinity and topology spread constraints.
func withoutPodRules(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.TopologySpreadConstraints = nil
	if pod.Spec.Affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	// Clear the phase, or core's metrics would count the pod as pending a second time.
	pod.Status.Phase = ""
	return pod
}

// daemonPods returns a pod for each DaemonSet. It prefers a real pod to the template, since admission may have changed the pod.
func (p *Planner) daemonPods(ctx context.Context) ([]*corev1.Pod, error) {
	var list appsv1.DaemonSetList
	if err := p.Client.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing daemonsets, %w", err)
	}
	return lo.Map(list.Items, func(set appsv1.DaemonSet, _ int) *corev1.Pod {
		pod := p.Cluster.GetDaemonSetPod(&set)
		if pod == nil {
			return daemonset.PodForDaemonSet(&set)
		}
		// A real pod has an affinity for its own node, so use the template's affinity instead.
		pod = pod.DeepCopy()
		pod.Spec.Affinity = set.Spec.Template.Spec.Affinity
		return pod
	}), nil
}
