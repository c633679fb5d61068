package kaito

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/locks"
)

// Workspaces is the launch.Policy that keeps the nodes of each Workspace in one zone, and refuses labels that no node can have.
// It stores nothing: the zone of a Workspace is wherever the machines of its other claims are.
type Workspaces struct {
	loop.Env

	// zoneLocks holds the lock of each Workspace whose zone a launch is deciding.
	zoneLocks locks.Set
}

// read returns the zero object for a Workspace that cannot be read, since a launch must not fail for that reason.
func (w *Workspaces) read(ctx context.Context, owner kaitoapi.OwnerRef) ownerObject {
	if owner.Kind != kaitoapi.KindWorkspace {
		return ownerObject{}
	}
	owners, _ := listOwners(ctx, w.Live, owner.Kind, client.InNamespace(owner.Namespace))
	return owners[owner]
}

// Covers implements launch.Policy.
func (*Workspaces) Covers(claim *karpv1.NodeClaim) bool { return fromKAITO(claim) }

// Launch implements launch.Policy. The launches of one Workspace run one at a time until one of them has a machine, which fixes the zone.
func (w *Workspaces) Launch(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, run func() error) error {
	owner, key := kaitoapi.OwnerOf(claim.Labels)
	if cause := w.impossibleLabel(class, claim); cause != nil {
		return cause
	}
	release, err := w.zoneLocks.Acquire(ctx, owner.String())
	if err != nil {
		return err
	}
	unlock := sync.OnceFunc(release)
	defer unlock()
	shared, err := w.sharedZone(ctx, claim)
	if err != nil {
		return err
	}
	if shared.hasMachine || key == "" {
		unlock()
	}
	w.requireZone(ctx, claim, shared.name)
	err = run()
	if cause, ok := errors.AsType[*backend.Cause](err); ok && cause.Reason == backend.ReasonSoldOut && shared.hasMachine && shared.name != catalog.NoZone {
		explained := *cause
		explained.Detail = fmt.Sprintf("the Workspace's other nodes are in %s: %s", shared.name, cause.Detail)
		return &explained
	}
	return err
}

// CheckSuccessor implements launch.Policy.
func (w *Workspaces) CheckSuccessor(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim) error {
	owner, _ := kaitoapi.OwnerOf(claim.Labels)
	next := claim.DeepCopy()
	// A NodePool repeats its labels in the claim's requirements, but KAITO's own claims have their selector only as labels.
	// If the Workspace's selector cannot be read, all of the claim's labels are kept, since any of them may be part of the selector.
	fromUser := lo.OmitBy(claim.Labels, func(key, _ string) bool { return launch.DescribesOffering(key) })
	if !isOwnClaim(claim) {
		next.Labels = fromUser
	} else if selector := w.read(ctx, owner).Selector(); selector != nil {
		next.Labels = lo.Assign(selector, fromUser)
	}
	if cause := w.impossibleLabel(class, next); cause != nil {
		return cause
	}
	shared, err := w.sharedZone(ctx, next)
	if err != nil {
		return err
	}
	w.requireZone(ctx, next, shared.name)
	_, err = w.Types.Choose(class, offerings.ForNodeClaim(next))
	return err
}

// zone is where the other claims of a Workspace are. Its name is empty if none of them has a zone yet.
type zone struct {
	name string
	// hasMachine is false while the zone is only where a launch with an unknown outcome was sent.
	hasMachine bool
}

// sharedZone returns the zone that has most of the Workspace's other machines, among those that the claim allows.
func (w *Workspaces) sharedZone(ctx context.Context, claim *karpv1.NodeClaim) (zone, error) {
	owner, key := kaitoapi.OwnerOf(claim.Labels)
	if key == "" {
		return zone{}, nil
	}
	var peers karpv1.NodeClaimList
	if err := w.Client.List(ctx, &peers, client.MatchingLabels{key: owner.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return zone{}, fmt.Errorf("listing the claims of %s, %w", owner, err)
	}
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	if isOwnClaim(claim) {
		allowed.Add(scheduling.NewLabelRequirements(claim.Labels).Values()...)
	}
	machines, launches := map[string]int{}, map[string]int{}
	for i := range peers.Items {
		peer := &peers.Items[i]
		// Core deletes a disrupted claim only once its replacement is up. If that claim counted,
		// a Workspace's only node could never be replaced while its zone is sold out.
		if ref, _ := kaitoapi.OwnerOf(peer.Labels); ref != owner || peer.UID == claim.UID || loop.Leaving(peer) {
			continue
		}
		m, exists := w.Inventory.OwnedBy(backend.OwnerOf(peer))
		if !exists {
			m.Size, m.Zone = peer.Labels[corev1.LabelInstanceTypeStable], peer.Labels[corev1.LabelTopologyZone]
		}
		neverRan := m.State == backend.Failed && peer.Status.NodeName == ""
		if m.Zone != "" && !neverRan && allowed.Get(corev1.LabelTopologyZone).Has(m.Zone) && allowed.Get(corev1.LabelInstanceTypeStable).Has(m.Size) {
			lo.Ternary(exists, machines, launches)[m.Zone]++
		}
	}
	counts := lo.Ternary(len(machines) > 0, machines, launches)
	most := lo.MaxBy(slices.Sorted(maps.Keys(counts)), func(a, b string) bool { return counts[a] > counts[b] })
	return zone{most, len(machines) > 0}, nil
}

// requireZone makes a claim require the Workspace's zone, if the Workspace has one. Otherwise KAITO's own claims launch without a zone, as with
// gpu-provisioner, unless the claim names a zone or the Workspace needs several nodes, which Azure could then put far apart.
func (w *Workspaces) requireZone(ctx context.Context, claim *karpv1.NodeClaim, shared string) {
	if shared == "" {
		owner, _ := kaitoapi.OwnerOf(claim.Labels)
		if !isOwnClaim(claim) || offerings.ForNodeClaim(claim).Requirements.Has(corev1.LabelTopologyZone) || w.read(ctx, owner).TargetNodes() > 1 {
			return
		}
		shared = catalog.NoZone
	}
	if claim.Labels[corev1.LabelTopologyZone] != shared && !isOwnClaim(claim) {
		// These labels describe an offering that was tried before the Workspace had its zone.
		claim.Labels = lo.OmitBy(claim.Labels, func(key, _ string) bool { return launch.DescribesOffering(key) })
	}
	claim.Spec.Requirements = append(claim.Spec.Requirements,
		karpv1.NodeSelectorRequirementWithMinValues{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{shared}})
}
