package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/planning/dra"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// stage is how near a pool comes to launching for a pod. The nearest pool is the one that the user most likely means.
type stage int

const (
	// excluded is for a pool that the pod rules out by name.
	excluded stage = iota
	unused
	mismatched
	noSize
	notReady
	short
	unknown
	passing
	canLaunch
)

// attempt is one pool's answer to a pod.
type attempt struct {
	stage        stage
	causes       []Cause
	hasMinValues bool
}

// tryPools returns the nearest attempt, and the causes of all. Pools share those that they have in common.
func (e *Explainer) tryPools(ctx context.Context, d demand, pools []karpv1.NodePool) (attempt, []Cause) {
	if len(pools) == 0 {
		causes := []Cause{{Reason: ReasonNoNodePool, Message: "the cluster has no NodePool", Remedy: "create a NodeClass and a NodePool"}}
		return attempt{causes: causes}, causes
	}
	ordered := lo.ToSlicePtr(pools)
	nodepoolutils.OrderByWeight(ordered)
	nearer := func(a, b attempt) int {
		return cmp.Or(cmp.Compare(b.stage, a.stage), cmp.Compare(len(a.causes), len(b.causes)))
	}
	var attempts []attempt
	for _, pool := range ordered {
		best := slices.MinFunc(lo.Map(d.alternatives, func(a alternative, _ int) attempt { return e.tryPool(ctx, d, a, pool) }), nearer)
		for i := range best.causes {
			best.causes[i].NodePools = []string{pool.Name}
		}
		attempts = append(attempts, best)
	}
	slices.SortStableFunc(attempts, nearer)
	if attempts[0].stage != excluded {
		attempts = slices.DeleteFunc(attempts, func(a attempt) bool { return a.stage == excluded })
	}

	var causes []Cause
	for _, c := range lo.FlatMap(attempts, func(a attempt, _ int) []Cause { return a.causes }) {
		if i := slices.IndexFunc(causes, func(seen Cause) bool { return seen.Reason == c.Reason && seen.Message == c.Message }); i >= 0 {
			causes[i].NodePools = slices.Sorted(slices.Values(slices.Concat(causes[i].NodePools, c.NodePools)))
		} else {
			causes = append(causes, c)
		}
	}
	return attempts[0], causes
}

func (e *Explainer) tryPool(ctx context.Context, d demand, a alternative, pool *karpv1.NodePool) attempt {
	offered := provisioning.NewNodeClaimTemplate(pool).Requirements
	if want := a.own.Get(karpv1.NodePoolLabelKey); !want.Has(pool.Name) {
		return attempt{stage: excluded, causes: []Cause{{Reason: ReasonRequirementMismatch,
			Message: "the pod requires " + want.String(), Remedy: "correct the pod's selector, or create that NodePool"}}}
	}
	if causes := append(mismatches(a, offered), taints(d.pod, pool)...); len(causes) > 0 {
		return attempt{stage: mismatched, causes: causes}
	}
	class, err := e.class(pool)
	one := func(s stage, c Cause) attempt { return attempt{stage: s, causes: []Cause{c}} }
	switch ref := pool.Spec.Template.Spec.NodeClassRef; {
	case errors.Is(err, snapshot.ErrNotServed):
		return one(unused, Cause{Reason: ReasonNodePoolNotReady, Message: "no back end that is switched on serves the kind " + ref.GroupKind().String(),
			Remedy: "correct spec.template.spec.nodeClassRef, or switch that back end on in the chart"})
	case !pool.DeletionTimestamp.IsZero():
		return one(unused, Cause{Reason: ReasonNodePoolNotReady, Message: "the NodePool is being deleted"})
	case nodepoolutils.IsStatic(pool):
		return one(unused, Cause{Reason: ReasonStaticNodePool, Message: "a NodePool with spec.replicas does not grow for pods", Remedy: "raise spec.replicas"})
	case !condition(pool, status.ConditionReady).IsTrue():
		return one(notReady, e.poolNotReady(ctx, pool))
	case err != nil:
		// The pool's own condition is all that is left to go by.
		if c := condition(pool, v1alpha1.NodePoolConditionLaunchable); c.IsFalse() {
			e.doWithout("sizes", err)
			return one(short, closure(c.Reason, c.Message))
		}
		return one(unknown, Cause{Reason: ReasonSizesUnknown, Message: "the pod's selectors and tolerations match, but " + err.Error(),
			Remedy: "kubectl describe the pod: the controller reports quota and shortages in its events"})
	}
	if e.Joiner.Snapshot.Settings.FeatureGates.NodeOverlay {
		e.warn("the answer takes no account of NodeOverlays")
	}
	result := trySizes(d, a, pool, class)
	result.hasMinValues = offered.HasMinValues()
	return result
}

func (e *Explainer) class(pool *karpv1.NodePool) (snapshot.Class, error) {
	if e.Joiner.Snapshot == nil {
		return snapshot.Class{}, e.Joiner.SnapshotErr
	}
	return e.Joiner.Snapshot.Class(pool.Spec.Template.Spec.NodeClassRef)
}

func (e *Explainer) poolNotReady(ctx context.Context, pool *karpv1.NodePool) Cause {
	ref := pool.Spec.Template.Spec.NodeClassRef
	class, valid := condition(pool, karpv1.ConditionTypeNodeClassReady), condition(pool, karpv1.ConditionTypeValidationSucceeded)
	switch {
	case class.Reason == "NodeClassNotFound":
		return Cause{Reason: ReasonNodeClassNotReady, Message: fmt.Sprintf("%s %s does not exist", ref.Kind, ref.Name),
			Remedy: "create it, or correct spec.template.spec.nodeClassRef"}
	case class.IsFalse():
		// Core passes on the class's own words only once its Ready is False.
		if class.Reason == "NodeClassReadinessUnknown" {
			if own := e.classCondition(ctx, ref, status.ConditionReady, "the NodeClass's checks"); own.Reason != "" && !own.IsTrue() {
				class = own
			}
		}
		passing := class.IsUnknown() && (closure(class.Reason, "").Temporary || e.Clock.Since(class.LastTransitionTime.Time) < patience)
		return Cause{Reason: ReasonNodeClassNotReady, Message: fmt.Sprintf("%s %s is not ready (%s): %s", ref.Kind, ref.Name, class.Reason, class.Message), Temporary: passing,
			Remedy: fmt.Sprintf("%s; kubectl describe %s %s shows all of its checks", lo.Ternary(passing, "wait", "fix that"), ref.Kind, ref.Name)}
	case valid.IsFalse():
		return Cause{Reason: ReasonNodePoolNotReady, Message: "the NodePool is not valid: " + valid.Message, Remedy: "correct the NodePool"}
	}
	return Cause{Reason: ReasonNodePoolNotReady, Message: "the controller has not checked the NodePool yet", Temporary: true}
}

func taints(pod *corev1.Pod, pool *karpv1.NodePool) []Cause {
	return lo.Map(untolerated(pod, pool.Spec.Template.Spec.Taints), func(t corev1.Taint, _ int) Cause {
		return Cause{Reason: ReasonTaintNotTolerated, Message: "the pod does not tolerate the taint " + t.ToString(),
			Remedy: fmt.Sprintf("give the pod the toleration {key: %s, operator: Exists, effect: %s}", t.Key, t.Effect)}
	})
}

// mismatches has a cause for each requirement that no node of the pool can meet, whatever its size.
func mismatches(a alternative, offered scheduling.Requirements) []Cause {
	var causes []Cause
	wanted, unmetOnAKS := a.all(), false
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		want := wanted[key]
		if offered.IsCompatible(scheduling.NewRequirements(want), scheduling.AllowUndefinedWellKnownLabels) {
			continue
		}
		who := lo.Ternary(a.volumes.Has(key), "the pod and its volumes require", "the pod requires")
		c := Cause{Reason: ReasonRequirementMismatch, Remedy: "change the pod's selector, or widen the NodePool's requirements"}
		switch nvidia, isNVIDIA := nvidiaLabel(want); {
		case key == pending.LabelOnAKS && want.Operator() == corev1.NodeSelectorOpDoesNotExist:
			unmetOnAKS = true
			continue
		case offered.Has(key):
			c.Message = dra.WithHint(fmt.Sprintf("%s %s, and the NodePool has %s", who, want, offered[key]))
		case isNVIDIA:
			c = nvidia
		default:
			c.Message = fmt.Sprintf("%s %s, and new nodes do not have that label", who, want)
			c.Remedy = "correct the selector, or add the label to the NodePool's spec.template.metadata.labels"
		}
		causes = append(causes, c)
	}
	if unmetOnAKS && len(causes) == 0 {
		return []Cause{{Reason: ReasonRequirementMismatch, Remedy: "change the pod's selector",
			Message: "the pod's selector on a label that AKS sets itself, such as agentpool, is met by no new node"}}
	}
	return causes
}
