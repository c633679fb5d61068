package planner

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

func (c *podGroups) newPlacementModel(kinds []*podGroup, pods counts, parts []*plannedClaim) placementModel {
	return placementModel{
		needs: lo.Map(kinds, func(k *podGroup, _ int) amounts { return k.need }),
		pods:  pods,
		hosts: lo.Map(parts, func(p *plannedClaim, _ int) host { return c.newHost(kinds, p) }),
	}
}

// newHost works out which kinds kube-scheduler could put on a part's machine.
func (c *podGroups) newHost(kinds []*podGroup, p *plannedClaim) host {
	h := host{price: p.offer.price, room: c.amounts(lo.Assign(resources.Subtract(p.offer.size.Allocatable(), overhead(p.claim)), c.seats))}
	labels := lo.Assign(p.claim.Requirements)
	labels.Add(p.offer.size.Requirements.Values()...)
	labels.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, p.offer.capacityType))
	taints := scheduling.Taints(lo.Reject(p.claim.Spec.Taints, func(t corev1.Taint, _ int) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule }))
	planned, _ := c.sort(p.claim.Pods)

	for k, kind := range kinds {
		possible := slices.Contains(planned, kind)
		sure := possible
		if !possible && h.room.holds(kind.need) > 0 && taints.ToleratesPod(kind.sample) == nil {
			for _, place := range kind.places() {
				if labels.IsCompatible(place, scheduling.AllowUndefinedWellKnownLabels) {
					possible, sure = true, sure || settles(labels, place)
				}
			}
		}
		if possible {
			h.reach = append(h.reach, k)
		}
		if sure {
			h.sure = append(h.sure, k)
		}
	}
	return h
}

// places returns the alternative sets of labels with which a node takes the kind.
func (k *podGroup) places() []scheduling.Requirements {
	required := lo.FromPtr(lo.FromPtr(k.sample.Spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	var places []scheduling.Requirements
	for _, term := range lo.CoalesceSliceOrEmpty(lo.FromPtr(required).NodeSelectorTerms, []corev1.NodeSelectorTerm{{}}) {
		for _, volumes := range lo.CoalesceSliceOrEmpty(k.volumes, []scheduling.Requirements{nil}) {
			place := scheduling.NewLabelRequirements(k.sample.Spec.NodeSelector)
			place.Add(scheduling.NewNodeSelectorRequirements(term.MatchExpressions...).Values()...)
			place.Add(volumes.Values()...)
			places = append(places, place)
		}
	}
	return places
}

// settles reports whether compatible labels meet a place whatever the launch picks, such as whichever zone.
func settles(labels, place scheduling.Requirements) bool {
	return lo.EveryBy(place.Values(), func(wanted *scheduling.Requirement) bool {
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
