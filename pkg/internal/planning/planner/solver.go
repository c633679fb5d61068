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
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
)

// solve has core's scheduler build one claim for some of a whole's pods. It returns nil if they do not make one.
//
// The scheduler sees no other claim or node, so it cannot judge how pods relate. It need not: the part stays in
// the whole's pool and topology domains, so all that held for the whole still holds, and only hosts get emptier.
func (r *round) solve(ctx context.Context, w *originalClaim, pods []*corev1.Pod) (*scheduler.NodeClaim, error) {
	// Core's scheduler resets the gauges of the controller that the context names.
	ctx = injection.WithControllerName(log.IntoContext(ctx, logr.Discard()), "fleet")
	opts := []scheduler.Options{scheduler.DisableReservedCapacityFallback, scheduler.MinValuesPolicy(options.FromContext(ctx).MinValuesPolicy)}
	if options.FromContext(ctx).PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, scheduler.IgnorePreferences)
	}

	nodePool := w.pool.DeepCopy()
	// The budget checks the limits, for all claims together.
	nodePool.Spec.Limits = nil
	domains := lo.PickByKeys(w.claim.Requirements, r.topologyKeys.UnsortedList())
	nodePool.Spec.Template.Spec.Requirements = append(nodePool.Spec.Template.Spec.Requirements, domains.NodeSelectorRequirements()...)
	pools := []*karpv1.NodePool{nodePool}
	sizes := map[string][]*cloudprovider.InstanceType{nodePool.Name: slices.Clone(w.pool.types)}

	volumes := lo.SliceToMap(pods, func(pod *corev1.Pod) (types.UID, []scheduling.Requirements) { return pod.UID, r.kinds[pod.UID].volumes })
	pods = lo.Map(pods, func(pod *corev1.Pod, _ int) *corev1.Pod { return unrelated(pod) })
	daemons := lo.Map(r.daemons, func(pod *corev1.Pod, _ int) *corev1.Pod { return pod.DeepCopy() })

	topology, err := scheduler.NewTopology(ctx, r.Client, r.Cluster, nil, pools, sizes, pods, opts...)
	if err != nil {
		return nil, fmt.Errorf("counting topology domains, %w", err)
	}
	results, err := scheduler.NewScheduler(ctx, r.Client, pools, r.Cluster, nil, topology, sizes, daemons, silence{}, r.Clock, volumes, nil, opts...).Solve(ctx, pods)
	if err != nil {
		return nil, err
	}
	results = results.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes)
	if len(results.PodErrors) > 0 || len(results.NewNodeClaims) != 1 {
		return nil, nil
	}
	return results.NewNodeClaims[0], nil
}

// unrelated returns a copy of a pod that says nothing about other pods.
func unrelated(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.TopologySpreadConstraints = nil
	if pod.Spec.Affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	// Or core would count it among the pending pods a second time.
	pod.Status.Phase = ""
	return pod
}

// daemonPods returns a pod for each DaemonSet: a real one where there is any, since admission may have changed it.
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
		// A real pod's affinity ties it to its own node.
		pod = pod.DeepCopy()
		pod.Spec.Affinity = set.Spec.Template.Spec.Affinity
		return pod
	}), nil
}

type silence struct{}

func (silence) Publish(...events.Event) {}
