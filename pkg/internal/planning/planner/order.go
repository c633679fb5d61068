package planner

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

// order decides which claims launch first and which are deferred, wherever kube-scheduler could give a small pod the machine
// meant for a large one. If no order makes some splits safe, it marks their original claims as unsplittable and returns false.
func (r *round) order() bool {
	var claims []*plannedClaim
	originalOf := map[*plannedClaim]*originalClaim{}
	for _, orig := range r.originals {
		for _, p := range orig.claims() {
			p.goesFirst, p.deferred = false, false
			claims, originalOf[p] = append(claims, p), orig
		}
	}
	isSplit := func(p *plannedClaim) bool { return originalOf[p].replacements != nil }
	if !slices.ContainsFunc(claims, isSplit) {
		return true
	}

	_, all := r.placementModelOf(claims)
	ok, done := true, map[*plannedClaim]bool{}
	for i, p := range claims {
		if done[p] || !isSplit(p) {
			continue
		}
		competing := lo.Map(all.competitors(i), func(j, _ int) *plannedClaim { return claims[j] })
		splits := lo.Uniq(lo.FilterMap(competing, func(p *plannedClaim, _ int) (*originalClaim, bool) { return originalOf[p], isSplit(p) }))
		if !r.orderCompeting(competing, splits) {
			ok = false
			for _, orig := range splits {
				orig.unsplittable = true
			}
		}
		for _, member := range competing {
			done[member] = true
		}
	}
	return ok
}

// orderCompeting orders claims that compete for the same pods, and reports whether the splits among them are safe to make.
func (r *round) orderCompeting(competing []*plannedClaim, splits []*originalClaim) bool {
	for _, orig := range splits {
		if slices.ContainsFunc(orig.replacements, func(p *plannedClaim) bool { return len(r.newPlannedNode(r.tied, p).possible) > 0 }) {
			return false
		}
	}
	groups, model := r.placementModelOf(competing)
	if model.alwaysWorks() {
		return true
	}
	// Ordering also delays the competing claims that were not split. So the saving must be
	// at least MinSavingPercent of what all competing claims cost before splitting.
	first, saving := model.first(), lo.SumBy(splits, func(orig *originalClaim) float64 { return orig.offer.price - priceOf(orig.replacements) })
	if first == nil || !allCanWait(groups) || saving < (priceOf(competing)+saving)*r.MinSavingPercent/100 {
		return false
	}
	for i, p := range competing {
		p.goesFirst = slices.Contains(first, i)
		p.deferred = !p.goesFirst
	}
	return !slices.ContainsFunc(competing, func(p *plannedClaim) bool { return p.deferred && p.pool.optedOut() })
}

func (r *round) placementModelOf(claims []*plannedClaim) ([]*podGroup, placementModel) {
	groups, pods := r.countByGroup(lo.FlatMap(claims, func(p *plannedClaim, _ int) []*corev1.Pod { return p.claim.Pods }))
	return groups, r.newPlacementModel(groups, pods, claims)
}

// keepDeferring defers a claim again while the pending pods of a claim that launched first could take the deferred claim's machine. The claims that
// launched first are known by their annotation, so a restart of the controller changes nothing.
func (r *round) keepDeferring(launchedFirst []*scheduler.ExistingNode) {
	for _, orig := range r.originals {
		for _, p := range orig.claims() {
			p.deferred = p.deferred || r.mustWaitFor(p, launchedFirst)
		}
	}
}

func (r *round) mustWaitFor(p *plannedClaim, launchedFirst []*scheduler.ExistingNode) bool {
	own, _ := r.countByGroup(p.claim.Pods)
	rivals, _ := r.countByGroup(lo.FlatMap(launchedFirst, func(earlier *scheduler.ExistingNode, _ int) []*corev1.Pod {
		// If all of p's pods were created after the earlier claim, they took no part in that claim's split, so they do not wait for it.
		if lo.EveryBy(p.claim.Pods, func(pod *corev1.Pod) bool { return earlier.NodeClaim.CreationTimestamp.Before(&pod.CreationTimestamp) }) {
			return nil
		}
		return earlier.Pods
	}))
	return !p.pool.optedOut() && allCanWait(own) && slices.ContainsFunc(r.newPlannedNode(rivals, p).possible, func(k int) bool {
		// Pods with the same needs can swap machines without breaking the plan.
		return rivals[k].canWait && !slices.Equal(own, rivals[k:k+1])
	})
}
