package planner

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

// order decides which parts go first, wherever a small pod could take the machine meant for a large one.
// Where no order will do, it marks the splits to be kept whole, and returns false.
func (r *round) order() bool {
	var parts []*plannedClaim
	wholeOf := map[*plannedClaim]*originalClaim{}
	for _, w := range r.wholes {
		for _, p := range w.outcome() {
			p.first, p.held = false, false
			parts, wholeOf[p] = append(parts, p), w
		}
	}
	isSplit := func(p *plannedClaim) bool { return wholeOf[p].parts != nil }
	if !slices.ContainsFunc(parts, isSplit) {
		return true
	}

	_, all := r.placementModelOf(parts)
	ok, done := true, map[*plannedClaim]bool{}
	for i, p := range parts {
		if done[p] || !isSplit(p) {
			continue
		}
		group := lo.Map(all.group(i), func(j, _ int) *plannedClaim { return parts[j] })
		splits := lo.Uniq(lo.FilterMap(group, func(p *plannedClaim, _ int) (*originalClaim, bool) { return wholeOf[p], isSplit(p) }))
		if !r.orderGroup(group, splits) {
			ok = false
			for _, w := range splits {
				w.keep = true
			}
		}
		for _, member := range group {
			done[member] = true
		}
	}
	return ok
}

// orderGroup orders parts that compete for pods, and reports whether the splits among them can stand.
func (r *round) orderGroup(group []*plannedClaim, splits []*originalClaim) bool {
	for _, w := range splits {
		if slices.ContainsFunc(w.parts, func(p *plannedClaim) bool { return len(r.newHost(r.bonded, p).reach) > 0 }) {
			return false
		}
	}
	kinds, b := r.placementModelOf(group)
	if b.alwaysWorks() {
		return true
	}
	// The whole group would wait, so the saving must be worth it to the whole group.
	first, saving := b.first(), lo.SumBy(splits, func(w *originalClaim) float64 { return w.offer.price - priceOf(w.parts) })
	if first == nil || !allPatient(kinds) || saving < (priceOf(group)+saving)*r.MinSavingPercent/100 {
		return false
	}
	for i, p := range group {
		p.first = slices.Contains(first, i)
		p.held = !p.first
	}
	return !slices.ContainsFunc(group, func(p *plannedClaim) bool { return p.held && p.pool.optedOut() })
}

func (r *round) placementModelOf(parts []*plannedClaim) ([]*podGroup, placementModel) {
	kinds, pods := r.sort(lo.FlatMap(parts, func(p *plannedClaim, _ int) []*corev1.Pod { return p.claim.Pods }))
	return kinds, r.newPlacementModel(kinds, pods, parts)
}

// holdBehind goes on holding what an earlier round held, while the pods of the claims that went first are
// pending and could take its machine. It reads this from the cluster alone, so a restart changes nothing.
func (r *round) holdBehind(leaders []*scheduler.ExistingNode) {
	for _, w := range r.wholes {
		for _, p := range w.outcome() {
			p.held = p.held || r.follows(p, leaders)
		}
	}
}

func (r *round) follows(p *plannedClaim, leaders []*scheduler.ExistingNode) bool {
	own, _ := r.sort(p.claim.Pods)
	rivals, _ := r.sort(lo.FlatMap(leaders, func(leader *scheduler.ExistingNode, _ int) []*corev1.Pod {
		// Pods that came after the leader were no part of its split, and do not wait for it.
		if lo.EveryBy(p.claim.Pods, func(pod *corev1.Pod) bool { return leader.NodeClaim.CreationTimestamp.Before(&pod.CreationTimestamp) }) {
			return nil
		}
		return leader.Pods
	}))
	return !p.pool.optedOut() && allPatient(own) && slices.ContainsFunc(r.newHost(rivals, p).reach, func(k int) bool {
		// A pod does no harm by taking the place of its like.
		return rivals[k].patient && !slices.Equal(own, rivals[k:k+1])
	})
}
