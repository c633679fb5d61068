package kaito

import (
	"context"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
)

// Initializer marks KAITO's claims as Initialized. Core would wait for ever for their Nodes to offer "storage", which only gives the size of the disk.
// It does not wait for GPUs: KAITO does that itself, once the claim is ready.
type Initializer struct {
	loop.Env
}

func (c *Initializer) Register(_ context.Context, m manager.Manager) error {
	return c.ForClaims(m, "initialization", loop.Interest{Claims: loop.Registered, Nodes: true}, c)
}

// Reconcile initializes a claim once core has found the Node Ready and free of start-up taints, and waits only for "storage".
func (c *Initializer) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	node, err := c.RegisteredNode(ctx, claim)
	if node == nil || !corecompat.WaitsOnlyFor(kaitoapi.ResourceDisk, claim, node) {
		return reconcile.Result{}, err
	}
	if err := loop.Patch(ctx, c.Client, node, func() {
		node.Labels = lo.Assign(node.Labels, map[string]string{karpv1.NodeInitializedLabelKey: "true"})
	}); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, loop.PatchStatus(ctx, c.Client, claim, func() { claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized) })
}
