package nodeclass

import (
	"cmp"
	"context"
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
)

// defaultsPinner is a back end whose classes take defaults from the platform, and keep them in their status.
type defaultsPinner interface {
	DefaultsPinned(class backend.NodeClass) bool
	// PinDefaults writes defaults that agree with the class's machines into the class's status, if the back end knows the defaults yet.
	PinDefaults(class backend.NodeClass, running []backend.Machine)
}

// pinDefaults does nothing while the class may have machines that cannot be seen, since the defaults are written only once.
func (c *Controller) pinDefaults(ctx context.Context, pinner defaultsPinner, class backend.NodeClass) error {
	machines, err := c.Inventory.Machines()
	if err != nil || c.Inventory.Err() != nil {
		return nil //nolint:nilerr // The NodeClass's conditions already report the error.
	}
	claims, err := c.Claims(ctx, c.Client)
	if err != nil {
		return err
	}
	claimOf := c.ClaimsByMachine(claims)
	var running []backend.Machine
	for _, m := range machines {
		joined, err := c.Nodes(ctx, c.Client, m.ID)
		if err != nil {
			return err
		}
		var name string
		if claim := claimOf[m.ID]; claim != nil {
			name = claim.Spec.NodeClassRef.Name
		}
		for _, node := range joined {
			name = cmp.Or(name, node.Labels[karpv1.NodeClassLabelKey(c.ClassKind)])
		}
		// A restore may bring the class back before its claims and their Nodes, so a machine of no known class counts too.
		if name == "" || name == class.GetName() {
			running = append(running, m)
		}
	}
	// The inventory has no order, and the defaults must not depend on chance.
	slices.SortFunc(running, func(a, b backend.Machine) int { return cmp.Compare(a.ID, b.ID) })
	return loop.PatchStatus(ctx, c.Client, class, func() { pinner.PinDefaults(class, running) })
}
