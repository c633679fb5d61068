package planner

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
)

func (c *podGroups) newPlacementModel(groups []*podGroup, pods counts, claims []*plannedClaim) placementModel {
	return placementModel{
		needs: lo.Map(groups, func(g *podGroup, _ int) amounts { return g.need }),
		pods:  pods,
		nodes: lo.Map(claims, func(p *plannedClaim, _ int) plannedNode { return c.newPlannedNode(groups, p) }),
	}
}

// newPlannedNode works out which pod groups kube-scheduler could place on the machine that a claim will launch.
func (c *podGroups) newPlannedNode(groups []*podGroup, p *plannedClaim) plannedNode {
	node := plannedNode{price: p.offer.price, room: c.amounts(lo.Assign(resources.Subtract(p.offer.size.Allocatable(), overhead(p.claim)), c.slots))}
	labels := lo.Assign(p.claim.Requirements)
	labels.Add(p.offer.size.Requirements.Values()...)
	labels.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, p.offer.capacityType))
	taints := scheduling.Taints(lo.Reject(p.claim.Spec.Taints, func(t corev1.Taint, _ int) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule }))
	planned, _ := c.countByGroup(p.claim.Pods)

	for k, group := range groups {
		possible := slices.Contains(planned, group)
		certain := possible
		if !possible && node.room.holds(group.need) > 0 && taints.ToleratesPod(group.sample) == nil {
			for _, required := range group.nodeRequirements() {
				if labels.IsCompatible(required, scheduling.AllowUndefinedWellKnownLabels) {
					possible, certain = true, certain || alwaysSatisfies(labels, required)
				}
			}
		}
		if possible {
			node.possible = append(node.possible, k)
		}
		if certain {
			node.certain = append(node.certain, k)
		}
	}
	return node
}

// nodeRequirements returns the alternative sets of requirements for the group's node. Meeting any one set is enough.
func (g *podGroup) nodeRequirements() []scheduling.Requirements {
	var alternatives []scheduling.Requirements
	for _, selector := range pending.Selectors(&g.sample.Spec) {
		for _, volumes := range lo.CoalesceSliceOrEmpty(g.volumes, []scheduling.Requirements{nil}) {
			required := maps.Clone(selector)
			required.Add(volumes.Values()...)
			alternatives = append(alternatives, required)
		}
	}
	return alternatives
}

// alwaysSatisfies reports whether a claim's labels meet the requirements whichever allowed values the launch picks, for example in every zone that the
// claim allows. The caller has already checked that labels and required are compatible.
func alwaysSatisfies(labels, required scheduling.Requirements) bool {
	return lo.EveryBy(required.Values(), func(wanted *scheduling.Requirement) bool {
		switch label := labels.Get(wanted.Key); label.Operator() {
		case corev1.NodeSelectorOpDoesNotExist:
			return true
		case corev1.NodeSelectorOpIn:
			return lo.EveryBy(label.Values(), wanted.Has)
		default:
			return false
		}
	})
}
