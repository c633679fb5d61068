package nodeclass

import (
	"context"
	"fmt"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
)

// defaultsPinner is a back end whose classes take defaults from the platform, and keep them in their status.
type defaultsPinner interface {
	DefaultsPinned(class backend.NodeClass) bool
	// PinDefaults writes defaults that agree with the class's machines into its status, if it knows them yet.
	PinDefaults(class backend.NodeClass, running []backend.Machine)
}

// pinDefaults does nothing while the class may have machines that cannot be seen, since the defaults are written only once.
func (c *Controller) pinDefaults(ctx context.Context, pinner defaultsPinner, class backend.NodeClass) error {
	var claims karpv1.NodeClaimList
	if err := c.Client.List(ctx, &claims); err != nil {
		return fmt.Errorf("listing nodeclaims, %w", err)
	}
	listed := c.Inventory.Err() == nil
	var running []backend.Machine
	for i := range claims.Items {
		claim := &claims.Items[i]
		if !c.Serves(claim.Spec.NodeClassRef) || claim.Spec.NodeClassRef.Name != class.GetName() {
			continue
		}
		if !listed {
			return nil
		}
		if m, ok := c.Inventory.Lookup(c.MachineName(claim)); ok {
			running = append(running, m)
		}
	}
	return loop.PatchStatus(ctx, c.Client, class, func() { pinner.PinDefaults(class, running) })
}
