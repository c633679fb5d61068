package why

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	learned "github.com/joiner-dev/joiner/pkg/internal/planning/daemons"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// daemon is a DaemonSet's pod, which takes room on the new nodes that meet one of its selectors.
type daemon struct {
	pod       *corev1.Pod
	selectors []scheduling.Requirements
	requests  corev1.ResourceList
}

type daemons []daemon

func (e *Explainer) daemons(ctx context.Context) daemons {
	var sets appsv1.DaemonSetList
	e.doWithout("the room that DaemonSets take", e.Client.List(ctx, &sets))
	if e.Joiner.Snapshot != nil && e.Joiner.Namespace != "" {
		lessons, err := learned.Read(ctx, e.Client, e.Joiner.Namespace)
		e.doWithout("the DaemonSets that the controller has seen on new nodes", err)
		sets.Items = append(sets.Items, lessons.StandIns(sets.Items)...)
	}
	return lo.Map(sets.Items, func(set appsv1.DaemonSet, _ int) daemon {
		pod := daemonset.PodForDaemonSet(&set)
		return daemon{pod, pending.Selectors(&pod.Spec), resources.RequestsForPods(pod)}
	})
}

// on returns those that tolerate the taints, and have a selector that the node meets.
func (ds daemons) on(taints []corev1.Taint, meets func(scheduling.Requirements) bool) daemons {
	return lo.Filter(ds, func(d daemon, _ int) bool {
		return len(untolerated(d.pod, taints)) == 0 && slices.ContainsFunc(d.selectors, meets)
	})
}

// daemonsBySize counts as core does: it keeps room for a DaemonSet that could run on a size in any zone, at any capacity type.
func (d demand) daemonsBySize(pool *karpv1.NodePool, class snapshot.Class) func(size string) daemons {
	template := provisioning.NewNodeClaimTemplate(pool).Requirements
	// It fails only for a class without sizes.
	types, _ := class.InstanceTypes(pool)
	byName := lo.KeyBy(types, func(it *cloudprovider.InstanceType) string { return it.Name })
	known := map[string]daemons{}
	return func(size string) daemons {
		if _, ok := known[size]; !ok {
			known[size] = d.daemons.on(pool.Spec.Template.Spec.Taints, func(selector scheduling.Requirements) bool {
				return template.IsCompatible(selector, scheduling.AllowUndefinedWellKnownLabels) && byName[size].Requirements.Intersects(selector) == nil
			})
		}
		return known[size]
	}
}

func (ds daemons) requests() corev1.ResourceList {
	return resources.Merge(lo.Map(ds, func(d daemon, _ int) corev1.ResourceList { return d.requests })...)
}

// portClash has a cause if one of them holds a host port that the pod needs.
func (ds daemons) portClash(pod *corev1.Pod) *Cause {
	for _, port := range scheduling.GetHostPorts(pod) {
		for _, d := range ds {
			if slices.ContainsFunc(scheduling.GetHostPorts(d.pod), port.Matches) {
				return &Cause{Reason: ReasonHostPortTaken, Remedy: "use another port, or keep the DaemonSet off these nodes",
					Message: fmt.Sprintf("the pod needs host port %d, which DaemonSet %s/%s takes on each new node", port.Port, d.pod.Namespace, d.pod.Name)}
			}
		}
	}
	return nil
}
