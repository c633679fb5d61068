package platform

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// namelessMachines returns the machines that have lost their claim's name, and that other evidence ties to this claim.
func (p *Platform) namelessMachines(ctx context.Context, c client.Reader, claim *karpv1.NodeClaim) ([]backend.Machine, error) {
	var tied []backend.Machine
	for _, m := range p.Inventory.MadeFor("") {
		// A claim adopts a machine by recording the UID of the machine's original claim, so a machine without that UID cannot be adopted.
		if m.Owner.UID == "" {
			continue
		}
		joined, err := p.Nodes(ctx, c, m.ID)
		if err != nil {
			return nil, err
		}
		// A claim that was copied under another name keeps the original's status and annotations. So the
		// Node's owner references decide, and status and annotations are used only if no claim owns the Node.
		owners := claimsOwning(joined)
		inStatus, _ := p.OtherMachine(claim)
		if slices.Contains(owners, claim.Name) || len(owners) == 0 && (inStatus == m.ID || backend.DescendsFrom(claim, m.Owner.UID)) {
			tied = append(tied, m)
		}
	}
	return tied, nil
}

// claimsOwning returns the names of the NodeClaims in the Nodes' owner references.
func claimsOwning(joined []*corev1.Node) []string {
	var names []string
	for _, node := range joined {
		for _, ref := range node.OwnerReferences {
			if ref.Kind == "NodeClaim" {
				names = append(names, ref.Name)
			}
		}
	}
	return names
}

// reserve reports whether the claim wins a machine that has lost its claim's name. Several claims may have the same evidence, and only one may adopt it.
func (p *Platform) reserve(ctx context.Context, c client.Reader, claim *karpv1.NodeClaim, machine backend.MachineID) (bool, error) {
	// The cache may not show yet which claim an earlier call chose, so p.adopters remembers the choice.
	earlier, _ := p.adopters.LoadOrStore(machine, claim.UID)
	claims, err := p.Claims(ctx, c)
	if err != nil {
		return false, err
	}
	for _, other := range lo.ToSlicePtr(claims) {
		if other.UID != claim.UID && (other.UID == earlier || p.MachineID(other) == machine) {
			p.adopters.CompareAndSwap(machine, claim.UID, other.UID)
			return false, nil
		}
	}
	return p.adopters.CompareAndSwap(machine, earlier, claim.UID), nil
}
