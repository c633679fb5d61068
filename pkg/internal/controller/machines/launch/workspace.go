package launch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// Workspaces lets a Launcher keep the nodes of each KAITO Workspace in one zone. It stores
// nothing: the zone of a Workspace is wherever the machines of its other claims are.
type Workspaces struct {
	// Cache has the claims, and Live the Workspaces. Without them, each claim is placed alone.
	Cache, Live client.Reader

	mu sync.Mutex
	// turns has a channel for each Workspace whose zone a launch is deciding. It is closed when that launch ends.
	turns map[kaito.OwnerRef]chan struct{}
}

// takeTurn waits until no other launch is deciding the Workspace's zone. Its result may be called more than once.
func (w *Workspaces) takeTurn(owner kaito.OwnerRef) (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.turns[owner] != nil {
		other := w.turns[owner]
		w.mu.Unlock()
		<-other
		w.mu.Lock()
	}
	turn := make(chan struct{})
	w.turns = lo.Assign(w.turns, map[kaito.OwnerRef]chan struct{}{owner: turn})
	return sync.OnceFunc(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.turns, owner)
		close(turn)
	})
}

// read returns the zero object for a Workspace that cannot be read, since a launch must not depend on that.
func (w *Workspaces) read(ctx context.Context, owner kaito.OwnerRef) kaito.OwnerObject {
	if w.Live == nil || owner.Kind != kaito.KindWorkspace {
		return kaito.OwnerObject{}
	}
	owners, _ := kaito.ListOwners(ctx, w.Live, owner.Kind, client.InNamespace(owner.Namespace))
	return owners[owner]
}

// runForWorkspace is run, after the steps that a claim of KAITO's needs. It changes the claim, which must be a copy.
func (l *Launcher) runForWorkspace(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, report func(backend.Machine)) error {
	owner, key := kaito.OwnerOf(claim.Labels)
	if key == "" && !kaito.Is(claim) {
		return l.run(ctx, class, claim, report)
	}
	if err := l.ready(class); err != nil {
		return err
	}
	if m, ok := l.inventory.OwnedBy(backend.OwnerOf(claim)); ok {
		report(m)
		return nil
	}
	if cause := l.ImpossibleLabel(class, claim); cause != nil {
		return cause
	}
	endTurn := l.Workspaces.takeTurn(owner)
	defer endTurn()
	shared, err := l.sharedZone(ctx, claim)
	if err != nil {
		return err
	}
	if shared.hasMachine || key == "" {
		endTurn()
	}
	l.confine(ctx, claim, shared.name)
	err = l.run(ctx, class, claim, report)
	if cause, ok := errors.AsType[*backend.Cause](err); ok && cause.Reason == backend.ReasonSoldOut && shared.hasMachine && shared.name != kaito.NoZone {
		explained := *cause
		explained.Detail = fmt.Sprintf("the Workspace's other nodes are in %s: %s", shared.name, cause.Detail)
		return &explained
	}
	return err
}

// CheckSuccessor returns why the claim that would be made in the place of a failed one could not launch either, if so.
func (l *Launcher) CheckSuccessor(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim) error {
	owner, key := kaito.OwnerOf(claim.Labels)
	if key == "" && !kaito.Is(claim) {
		_, err := l.types.Choose(class, offerings.ForSuccessor(claim))
		return err
	}
	next := claim.DeepCopy()
	// A NodePool repeats its labels in the claim's requirements, but KAITO's own claims have their selector only as labels.
	// If that cannot be read, every label may be part of it.
	fromUser := lo.OmitBy(claim.Labels, func(key, _ string) bool { return describesOffering(key) })
	if !kaito.Is(claim) {
		next.Labels = fromUser
	} else if selector := l.Workspaces.read(ctx, owner).Selector(); selector != nil {
		next.Labels = lo.Assign(selector, fromUser)
	}
	if cause := l.ImpossibleLabel(class, next); cause != nil {
		return cause
	}
	shared, err := l.sharedZone(ctx, next)
	if err != nil {
		return err
	}
	l.confine(ctx, next, shared.name)
	_, err = l.types.Choose(class, offerings.ForNodeClaim(next))
	return err
}

// zone is where the other claims of a Workspace are. Its name is empty if they are nowhere yet.
type zone struct {
	name string
	// hasMachine is false while the zone is only where a launch with an unknown outcome was sent.
	hasMachine bool
}

// sharedZone returns the zone that has most of the Workspace's other machines, among those that the claim allows.
func (l *Launcher) sharedZone(ctx context.Context, claim *karpv1.NodeClaim) (zone, error) {
	owner, key := kaito.OwnerOf(claim.Labels)
	if key == "" || l.Workspaces.Cache == nil {
		return zone{}, nil
	}
	var peers karpv1.NodeClaimList
	if err := l.Workspaces.Cache.List(ctx, &peers, client.MatchingLabels{key: owner.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return zone{}, fmt.Errorf("listing the claims of %s, %w", owner, err)
	}
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	if kaito.Is(claim) {
		allowed.Add(scheduling.NewLabelRequirements(claim.Labels).Values()...)
	}
	machines, launches := map[string]int{}, map[string]int{}
	for i := range peers.Items {
		peer := &peers.Items[i]
		if ref, _ := kaito.OwnerOf(peer.Labels); ref != owner || peer.UID == claim.UID || isLeaving(peer) {
			continue
		}
		m, exists := l.inventory.OwnedBy(backend.OwnerOf(peer))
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

// isLeaving reports whether a claim is deleted, has failed, or is being disrupted. Core deletes a disrupted claim only once its
// replacement is up, so if it counted, a Workspace's only node could never be replaced while its zone is sold out.
func isLeaving(claim *karpv1.NodeClaim) bool {
	return !claim.DeletionTimestamp.IsZero() || backend.LaunchFailure(claim) != nil || slices.ContainsFunc(claim.Status.Conditions, func(c status.Condition) bool {
		return c.Type == karpv1.ConditionTypeDisruptionReason && c.IsTrue()
	})
}

// confine makes a claim require the Workspace's zone, if it has one. Otherwise KAITO's own claims get no zone, as
// from gpu-provisioner, unless they name one or the Workspace needs several nodes, which Azure could then put far apart.
func (l *Launcher) confine(ctx context.Context, claim *karpv1.NodeClaim, shared string) {
	if shared == "" {
		owner, _ := kaito.OwnerOf(claim.Labels)
		if !kaito.Is(claim) || offerings.ForNodeClaim(claim).Requirements.Has(corev1.LabelTopologyZone) || l.Workspaces.read(ctx, owner).TargetNodes() > 1 {
			return
		}
		shared = kaito.NoZone
	}
	if claim.Labels[corev1.LabelTopologyZone] != shared && !kaito.Is(claim) {
		// These labels describe an offering that was tried before the Workspace had its zone.
		claim.Labels = lo.OmitBy(claim.Labels, func(key, _ string) bool { return describesOffering(key) })
	}
	claim.Spec.Requirements = append(claim.Spec.Requirements,
		karpv1.NodeSelectorRequirementWithMinValues{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{shared}})
}
