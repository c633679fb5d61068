package tags

import (
	"cmp"
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/drift"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// OwnershipController puts Joiner's ownership tags back on a machine whose tags were replaced.
type OwnershipController struct {
	loop.Env
}

// Register adds the controller to a manager, if the back end's machines can lose their ownership tags.
func (c *OwnershipController) Register(_ context.Context, m manager.Manager) error {
	if _, ok := c.Backend.(backend.OwnershipRestorer); !ok {
		return nil
	}
	return c.ForClaims(m, "mark", loop.Interest{Claims: loop.Registered}, c)
}

// Reconcile waits until the machine can safely be changed. There is no hurry, since Joiner still serves a machine that has lost the tags.
func (c *OwnershipController) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	m, _ := c.Machine(claim)
	_, copied := c.OtherMachine(claim)
	if !m.TagsLost || copied || m.State.Changing() || m.UpgradeFailed || !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	if class, err := c.Class(ctx, c.Client, claim.Spec.NodeClassRef); err == nil && drift.Paused(class) {
		return reconcile.Result{}, nil
	}
	if c.Inventory.SafeToAct(ctx) != nil {
		return c.Again(), nil //nolint:nilerr // The NodeClass's conditions already report the error.
	}
	if err := c.Inventory.Update(ctx, m.ID, func(ctx context.Context, m backend.Machine) error {
		return c.Backend.(backend.OwnershipRestorer).RestoreOwnership(ctx, m, backend.Owner{UID: m.Owner.UID, Name: claim.Name}, cmp.Or(m.Build.ClassHash, platform.LaunchedClassHash(claim)))
	}); err != nil {
		c.Recorder.Publish(event.Warning(claim, "TagUpdateFailed", fmt.Sprintf("Joiner's own tags were removed, and it keeps trying to put them back: %s", err)))
		return reconcile.Result{}, err
	}
	c.Recorder.Publish(event.Normal(claim, "TagsRestored", fmt.Sprintf("Joiner's own tags were removed from machine %s, and are put back", m.ID)))
	return reconcile.Result{}, nil
}
