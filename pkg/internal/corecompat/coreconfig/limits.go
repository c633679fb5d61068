package coreconfig

import (
	"math"
	"time"

	"github.com/awslabs/operatorpkg/status"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	// RegistrationTimeout is how long core gives a claim to launch and register, before it deletes the claim.
	RegistrationTimeout = 15 * time.Minute
	// NewNodeTimeout is just under the shortest time that core gives a new node, which is 10 minutes for a replacement.
	NewNodeTimeout = 9*time.Minute + 30*time.Second
	// FailedReplacementDelay is how long core may take to give up a disruption command whose replacement is gone.
	FailedReplacementDelay = 15 * time.Second
)

// TooManyUnhealthy reports whether core repairs no node of a NodePool, because over a fifth of them are unhealthy.
func TooManyUnhealthy(unhealthy, total int) bool {
	return unhealthy > int(math.Ceil(0.2*float64(total)))
}

// BudgetUse reports whether core counts a claim in the total that its NodePool's disruption budgets apply to, and whether the claim uses up budget.
func BudgetUse(claim *karpv1.NodeClaim, nodeReady bool, reason karpv1.DisruptionReason) (counts, spends bool) {
	is := func(condition string) bool {
		return claim.StatusConditions(status.WithObservedOnly()).Get(condition).IsTrue()
	}
	counts = (is(karpv1.ConditionTypeInitialized) || is(karpv1.ConditionTypeRebooting)) && !is(karpv1.ConditionTypeInstanceTerminating)
	going := !claim.DeletionTimestamp.IsZero() || is(karpv1.ConditionTypeDisruptionReason) || is(karpv1.ConditionTypeRebooting)
	return counts, counts && (going || !nodeReady && reason != karpv1.DisruptionReasonUnhealthy)
}
