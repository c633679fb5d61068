package safeguards

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

func (g guard) Status() client.SubResourceWriter { return statusGuard{g.Client.Status(), g.platforms} }

type statusGuard struct {
	client.SubResourceWriter
	platforms platform.Set
}

// Patch keeps core from judging a claim's labels before its Node has joined. A claim whose launch waits has
// none, so core would mark it as drifted, and its patches, which take no lock, can carry that over to the node.
// It also refuses to begin a reboot, and so its drain, in the seconds before the Nodes are marked as held.
func (g statusGuard) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	claim, isClaim := obj.(*karpv1.NodeClaim)
	if isClaim && g.rebootsDuringHold(ctx, claim) {
		return apierrors.NewConflict(corev1.Resource("nodes"), claim.Status.NodeName, errDrainHeld)
	}
	if isClaim && g.markedTooSoon(claim) {
		if err := claim.StatusConditions().Clear(karpv1.ConditionTypeDrifted); err != nil {
			return err
		}
	}
	return g.SubResourceWriter.Patch(ctx, obj, patch, opts...)
}

func (g statusGuard) markedTooSoon(claim *karpv1.NodeClaim) bool {
	drifted := loop.Condition(claim, karpv1.ConditionTypeDrifted)
	if !drifted.IsTrue() || drifted.Reason != string(coredisruption.RequirementsDrifted) {
		return false
	}
	p, ours := g.platforms.For(claim.Spec.NodeClassRef)
	return ours && p.IsProvisional(claim)
}

func (g statusGuard) rebootsDuringHold(ctx context.Context, claim *karpv1.NodeClaim) bool {
	if injection.GetControllerName(ctx) != new(disruption.Controller).Name() || !loop.Condition(claim, karpv1.ConditionTypeRebooting).IsTrue() {
		return false
	}
	p, ours := g.platforms.For(claim.Spec.NodeClassRef)
	return ours && p.Inventory.DeletionFreeze(ctx) != ""
}
