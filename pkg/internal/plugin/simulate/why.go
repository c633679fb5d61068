package simulate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
)

// maxCoreReason cuts core's errors, which list each pool's every requirement.
const maxCoreReason = 400

// whyUnplaced gives the causes in the pools that are meant for a pod, or else says why none is.
func (w *world) whyUnplaced(ctx context.Context, pod *corev1.Pod) []string {
	if err := w.core.Validate(ctx, pod); err != nil {
		return []string{err.Error()}
	}
	var causes, mismatches []string
	for _, pool := range w.pools {
		if mismatch := mismatchOf(pool, pod); mismatch != "" {
			mismatches = append(mismatches, "NodePool "+pool.Name+": "+mismatch)
		} else if cause := w.causeIn(pool, pod); cause != "" {
			causes = append(causes, "NodePool "+pool.Name+": "+cause)
		} else if err := w.refused[pod.UID]; err != nil {
			// The cause lies in what only core weighs: other pods, DaemonSets, volumes or devices.
			return []string{lo.Ellipsis(err.Error(), maxCoreReason)}
		} else {
			return []string{"Karpenter's scheduler did not reach it in time"}
		}
	}
	return lo.CoalesceSliceOrEmpty(causes, mismatches, []string{"no node has room, and there is no NodePool"})
}

// mismatchOf says why a pool is not meant for a pod, if so.
func mismatchOf(pool *karpv1.NodePool, pod *corev1.Pod) string {
	admitted := pod.DeepCopy()
	admitted.Spec.Tolerations = append(admitted.Spec.Tolerations, extendedTolerations(pod.Spec)...)
	for _, taint := range pool.Spec.Template.Spec.Taints {
		if alone := (scheduling.Taints{taint}); taint.Effect != corev1.TaintEffectPreferNoSchedule && alone.ToleratesPod(pod) != nil {
			return "the pod does not tolerate the taint " + taint.ToString() + lo.Ternary(alone.ToleratesPod(admitted) == nil,
				"; if your API server adds that toleration, pass --tolerate-extended-resources", "")
		}
	}
	offered, wanted := scheduler.NewNodeClaimTemplate(pool.DeepCopy()).Requirements, scheduling.NewStrictPodRequirements(pod)
	mismatch := ""
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		switch {
		case offered.IsCompatible(scheduling.NewRequirements(wanted[key]), scheduling.AllowUndefinedWellKnownLabels):
		case key == pending.LabelOnAKS && wanted[key].Operator() == corev1.NodeSelectorOpDoesNotExist:
			mismatch = "the pod's selector on a label that AKS sets itself, such as agentpool, is met by no new node"
		case offered.Has(key):
			return fmt.Sprintf("the pod needs %s, and the pool has %s", wanted[key], offered[key])
		default:
			return fmt.Sprintf("the pod needs %s, and the pool sets no such label", wanted[key])
		}
	}
	return mismatch
}

// causeIn says why a pool can start no machine for the pod alone, if so.
func (w *world) causeIn(pool *karpv1.NodePool, pod *corev1.Pod) string {
	if err := w.closed[pool.Name]; err != nil {
		return err.Error()
	}
	if pool.Spec.Replicas != nil {
		return "it is static, and none of its nodes can take the pod"
	}
	consumer := offerings.ForNodePool(pool)
	consumer.Requirements.Add(scheduling.NewStrictPodRequirements(pod).Values()...)
	consumer.Requests = resources.RequestsForPods(pod)
	class, err := w.catalog.Class(pool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return err.Error()
	}
	choice, err := class.Choose(consumer)
	if err != nil {
		return err.Error()
	}
	if e := offerings.OverLimit(corev1.ResourceList(pool.Spec.Limits), w.state.NodePoolResourcesFor(pool.Name), choice.Capacity); e != nil {
		return fmt.Sprintf("its limit on %s is %s, of which %s would be in use, and a %s takes %s; raise spec.limits", e.Resource, &e.Limit, &e.Used, choice.Size.Name, &e.Added)
	}
	return ""
}
