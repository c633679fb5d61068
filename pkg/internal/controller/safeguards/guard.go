package safeguards

import (
	"context"
	"errors"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

var (
	errSpared   = errors.New("the node has recovered, or its repair was vetoed, while the replacement started")
	errOrphaned = errors.New("the node has lost its claim, and still runs pods")
)

// Guard returns a client for core that shows it held Nodes as vetoed, deletes a registered claim only while its platform
// is settled, and keeps drains waiting during a hold. No veto stops expiry, a command that is under way, or core's reaction to a deletion.
func Guard(c client.Client, platforms platform.Set) client.Client {
	return guard{c, platforms}
}

type guard struct {
	client.Client
	platforms platform.Set
}

// Get adds core's vetoes to the copy of a held Node that core keeps in its cluster state, from which it picks nodes to
// disrupt and repair. They are not stored on the Node, where they could not be told from the same annotations of a user's.
func (g guard) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if err := g.Client.Get(ctx, key, obj, opts...); err != nil {
		return err
	}
	if node, ok := obj.(*corev1.Node); ok && nodes.Held(node) && injection.GetControllerName(ctx) == new(informer.NodeController).Name() {
		node.Annotations = lo.Assign(node.Annotations, vetoes)
	}
	return nil
}

func (g guard) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	var err error
	switch obj := obj.(type) {
	case *karpv1.NodeClaim:
		err = g.mayGo(ctx, obj)
	case *corev1.Node:
		err = g.refuseHeldDrain(ctx, obj, errDrainHeld)
	case *corev1.Pod:
		// On this answer core drops the pod from its queue, together with a deadline that the hold's end will move.
		err = g.refuseHeldPod(ctx, obj, apierrors.NewNotFound(corev1.Resource("pods"), obj.Name))
	}
	if err != nil {
		return err
	}
	return g.Client.Delete(ctx, obj, opts...)
}

func (g guard) mayGo(ctx context.Context, claim *karpv1.NodeClaim) error {
	p, ours := g.platforms.For(claim.Spec.NodeClassRef)
	if !ours {
		return nil
	}
	if err := g.isSurplus(ctx, claim); err != nil || !loop.Registered(claim) {
		return err
	}
	return errors.Join(p.Inventory.SafeToActNow(ctx), p.Inventory.StateUnknown(p.MachineID(claim)), g.stillBroken(ctx, claim), g.awaitProof(ctx, p, claim))
}

// disrupting reports whether the call carries out one of core's disruption commands.
func disrupting(ctx context.Context) bool {
	return injection.GetControllerName(ctx) == new(disruption.Queue).Name()
}

// stillBroken looks at a node again when its repair is about to delete it. Core decided minutes ago, and does not.
func (g guard) stillBroken(ctx context.Context, claim *karpv1.NodeClaim) error {
	if !disrupting(ctx) || !loop.UnderRepair(claim) {
		return nil
	}
	node, err := nodeclaimutils.NodeForNodeClaim(ctx, g.Client, claim)
	if err != nil {
		return nodeclaimutils.IgnoreNodeNotFoundError(err)
	}
	verdict := nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).Status
	acquitted := nodes.Ready(node) && verdict != corev1.ConditionTrue
	switch {
	// A hold withdraws the verdict too, but leaves the cordon on a node that still shows a fault.
	case acquitted && !node.Spec.Unschedulable:
		// This ends the command. Core would otherwise keep both machines, and the node closed to pods, for 10 minutes.
		return disruption.NewUnrecoverableError(errSpared)
	case acquitted || nodes.RepairVetoed(node, claim) || verdict == corev1.ConditionFalse:
		return errSpared
	default:
		return nil
	}
}

// Patch refuses the taint with which core begins a drain, if that must wait for a hold or the Node has lost its claim.
// Kubernetes deletes such a Node because its owner is gone, which is no decision of anyone's to end the pods.
func (g guard) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if node, ok := obj.(*corev1.Node); ok && !node.DeletionTimestamp.IsZero() && len(node.Finalizers) > 0 {
		if _, err := nodeutils.NodeClaimForNode(ctx, g.Client, node); nodeutils.IsNodeClaimNotFoundError(err) {
			pods, err := nodes.Working(ctx, g.Client, []*corev1.Node{node})
			if err != nil {
				return err
			}
			if len(pods) > 0 {
				// Core retries a conflict quietly. Garbage collection reports the machine.
				return apierrors.NewConflict(corev1.Resource("nodes"), node.Name, errOrphaned)
			}
		}
		if controllerutil.ContainsFinalizer(node, karpv1.TerminationFinalizer) {
			if err := g.refuseHeldDrain(ctx, node, apierrors.NewConflict(corev1.Resource("nodes"), node.Name, errDrainHeld)); err != nil {
				return err
			}
		}
	}
	return g.Client.Patch(ctx, obj, patch, opts...)
}
