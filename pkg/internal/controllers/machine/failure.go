package machine

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/instancetype"
	"github.com/joiner-dev/joiner/pkg/internal/launch"
)

// failed gives up on a launch that the platform had accepted.
func (c *Controller) failed(ctx context.Context, claim *karpv1.NodeClaim, cause *instancetype.Unavailable) error {
	if err := c.giveUp(ctx, claim, cause); err != nil {
		return err
	}
	c.CountFailure(cause.Reason)
	return nil
}

// giveUp only records the cause. The remains go afterwards, so that no crash can leave a claim that launches again.
func (c *Controller) giveUp(ctx context.Context, claim *karpv1.NodeClaim, cause *instancetype.Unavailable) error {
	if err := loop.Patch(ctx, c.Client, claim, func() { launch.SetFailure(claim, cause) }); err != nil {
		return err
	}
	log.FromContext(ctx).Info("gave up launch", "reason", cause.Reason, "cause", cause.Message)
	return nil
}

// wrapUp deals with a claim whose launch was given up. The scheduler's is deleted, so that it plans
// again. Any other would come back unchanged or not at all, so it stays and shows the cause.
func (c *Controller) wrapUp(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, cause *instancetype.Unavailable) (reconcile.Result, error) {
	c.Recorder.Publish(event.Warning(claim, cause.Reason, "Launch failed: "+cause.Message))
	if err := loop.PatchStatus(ctx, c.Client, claim, func() {
		claim.StatusConditions().SetFalse(karpv1.ConditionTypeLaunched, cause.Reason, cause.Message)
		// Otherwise core counts on the capacity, and keeps pods waiting for it.
		claim.Status.Capacity, claim.Status.Allocatable = nil, nil
	}); err != nil {
		return reconcile.Result{}, err
	}
	maker, err := launch.MakerOf(ctx, c.Client, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	if maker == launch.Scheduler {
		return reconcile.Result{}, loop.Delete(ctx, c.Client, claim)
	}

	if err := c.Inventory.Delete(ctx, c.MachineName(claim)); !errors.Is(err, backend.ErrNotFound) {
		return c.Again(), err
	}
	if maker == launch.User {
		return reconcile.Result{}, nil
	}
	// Core never launches a claim twice, but the pool makes another as soon as this one is gone.
	if _, err := c.Types.Choose(class, instancetype.ForSuccessor(claim)); err != nil {
		return c.Again(), nil //nolint:nilerr // Nothing is open yet.
	}
	return reconcile.Result{}, loop.Delete(ctx, c.Client, claim)
}
