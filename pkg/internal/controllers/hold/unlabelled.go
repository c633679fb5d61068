package hold

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

func (g guard) Status() client.SubResourceWriter { return statusGuard{g.Client.Status(), g.platforms} }

type statusGuard struct {
	client.SubResourceWriter
	platforms platform.Set
}

// Patch keeps core from judging a claim's labels before its Node has joined. A claim whose launch waits has
// none, so core would mark it as drifted, and its patches, which take no lock, can carry that over to the node.
func (g statusGuard) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	if claim, ok := obj.(*karpv1.NodeClaim); ok && g.markedTooSoon(claim) {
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
