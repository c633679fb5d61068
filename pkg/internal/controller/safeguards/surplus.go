package safeguards

import (
	"context"
	"errors"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
)

var errNoSurplus = errors.New("the pool's extra node is a replacement")

// refuseFalseSurplus counts a static NodePool's claims again before core scales it down.
// Just after core has begun to replace a node, it can count both that node and the replacement, and would then delete some node as surplus.
func (g guard) refuseFalseSurplus(ctx context.Context, claim *karpv1.NodeClaim) error {
	if !corecompat.InStaticScaleDown(ctx) {
		return nil
	}
	var pool karpv1.NodePool
	var claims karpv1.NodeClaimList
	name := claim.Labels[karpv1.NodePoolLabelKey]
	if err := errors.Join(g.Get(ctx, client.ObjectKey{Name: name}, &pool),
		g.List(ctx, &claims, nodeclaimutils.ForNodePool(name), client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	live := lo.Filter(lo.ToSlicePtr(claims.Items), func(c *karpv1.NodeClaim, _ int) bool { return c.DeletionTimestamp.IsZero() })
	leaving := lo.CountBy(live, func(c *karpv1.NodeClaim) bool {
		return loop.Condition(c, karpv1.ConditionTypeDisruptionReason).IsTrue()
	})
	if leaving > 0 && int64(len(live)-leaving) <= lo.FromPtr(pool.Spec.Replicas) {
		return errNoSurplus
	}
	return nil
}
