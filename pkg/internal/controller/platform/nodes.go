package platform

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// NodeMachineField names the index of Nodes by the machine in their provider ID.
// Anyone may replace a Node's labels, but its provider ID never changes.
const NodeMachineField = "spec.providerID.machine"

// IndexNode returns a Node's values for NodeMachineField.
func (s Set) IndexNode(node client.Object) []string {
	return lo.FilterMap(s, func(p *Platform, _ int) (string, bool) {
		return p.Backend.MachineOf(node.(*corev1.Node).Spec.ProviderID)
	})
}

// Nodes returns the Nodes of a machine. A platform may add a spare one during a launch or an upgrade.
// The client must read from a cache that has the index NodeMachineField.
func (p *Platform) Nodes(ctx context.Context, c client.Reader, owner backend.Owner) ([]*corev1.Node, error) {
	machine := p.Backend.LaunchID(owner)
	var list corev1.NodeList
	if err := c.List(ctx, &list, client.MatchingFields{NodeMachineField: machine}); err != nil {
		return nil, fmt.Errorf("listing nodes, %w", err)
	}
	// The inventory has no machine of someone else's, so the Nodes of one that it knows need no label to prove them.
	_, known := p.Inventory.Lookup(machine)
	finder, byName := p.Backend.(backend.NodeFinder)
	return lo.Filter(lo.ToSlicePtr(list.Items), func(node *corev1.Node, _ int) bool { return known || !byName || finder.OwnsNode(node) }), nil
}
