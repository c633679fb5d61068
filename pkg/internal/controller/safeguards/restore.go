package safeguards

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// AwaitsRestore reports whether Kubernetes has deleted a Node only because its claim vanished. Core must not terminate
// such a Node, because core would delete the restored claim and drain the pods. A deletion cannot be undone, but the Node works like any other
// while it has core's finalizer. The Node goes when its restored claim is deleted, or when its machine is collected.
func AwaitsRestore(ctx context.Context, c client.Reader, platforms platform.Set, node *corev1.Node) (bool, error) {
	// When Kubernetes deletes an object because its owner has vanished, it leaves the owner reference in place.
	var claim karpv1.NodeClaim
	lost := false
	for _, ref := range node.OwnerReferences {
		if ref.Kind != "NodeClaim" || lost {
			continue
		}
		claim = karpv1.NodeClaim{}
		if err := c.Get(ctx, client.ObjectKey{Name: ref.Name}, &claim); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		lost = claim.UID != ref.UID
	}
	if !lost || node.Spec.ProviderID == "" || !claim.DeletionTimestamp.IsZero() && claim.Status.ProviderID == node.Spec.ProviderID {
		return false, nil
	}
	// The Node is kept while a restored claim has it, even if the machine has gone, or while its machine may still exist.
	return claim.Status.ProviderID == node.Spec.ProviderID || slices.ContainsFunc(platforms, func(p *platform.Platform) bool {
		name, ours := p.Backend.MachineOf(node.Spec.ProviderID)
		m, exists := p.Inventory.Lookup(name)
		return ours && (p.Inventory.Listed() != nil || exists && m.State != backend.Deleting)
	}), nil
}
