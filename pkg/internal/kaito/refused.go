package kaito

import (
	"context"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
)

// renewal is well under the 5 minutes after which core deletes a claim that has not launched.
const renewal = 2 * time.Minute

// Refused keeps a claim that asks for an impossible label, so that its Workspace goes on showing the cause.
// Core would otherwise delete the claim every 5 minutes, and KAITO or the NodePool would make the same claim again.
type Refused struct {
	loop.Env
}

func (c *Refused) Register(_ context.Context, m manager.Manager) error {
	return c.ForClaims(m, "refused", loop.Interest{Claims: func(claim *karpv1.NodeClaim) bool {
		return lo.FromPtr(backend.LaunchFailure(claim)).Reason == reasonImpossibleLabel && claim.DeletionTimestamp.IsZero()
	}}, c)
}

// Reconcile renews the timestamps of the conditions from which core measures its timeouts.
func (c *Refused) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !isOwnClaim(claim) {
		var pool karpv1.NodePool
		if err := c.Client.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, &pool); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		// The pool has been edited, so its next claim may do better. Joiner deletes this claim itself, because core finds only launched claims drifted.
		if hash := pool.Annotations[karpv1.NodePoolHashAnnotationKey]; hash != "" && hash != claim.Annotations[karpv1.NodePoolHashAnnotationKey] {
			return reconcile.Result{}, loop.Delete(ctx, c.Client, claim)
		}
	}
	return c.Again(), loop.PatchStatus(ctx, c.Client, claim, func() {
		for i, condition := range claim.Status.Conditions {
			timed := condition.Type == karpv1.ConditionTypeLaunched || condition.Type == karpv1.ConditionTypeRegistered
			if timed && c.Clock.Since(condition.LastTransitionTime.Time) >= renewal {
				claim.Status.Conditions[i].LastTransitionTime.Time = c.Clock.Now()
			}
		}
	})
}
