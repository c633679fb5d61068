package diagnosis

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/planning/podfit"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// warnOfInfiniBand tells a NodePool each time that it starts an InfiniBand machine beside another.
func (c *Controller) warnOfInfiniBand(ctx context.Context, pools []podfit.Pool) error {
	var claims karpv1.NodeClaimList
	if err := c.Client.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodeclaims, %w", err)
	}
	seen := sets.New[types.UID]()
	for _, p := range pools {
		sizes := sets.New(lo.FilterMap(p.Class.Inspection.Sizes, func(s backend.Size, _ int) (string, bool) { return s.Name, s.InfiniBand })...)
		var uids []types.UID
		for i := range claims.Items {
			claim := &claims.Items[i]
			if claim.Labels[karpv1.NodePoolLabelKey] == p.Name && sizes.Has(claim.Labels[corev1.LabelInstanceTypeStable]) && !loop.Leaving(claim) {
				uids = append(uids, claim.UID)
			}
		}
		if len(uids) > 1 && !c.infiniBand.HasAll(uids...) {
			c.Recorder.Publish(event.Warning(p.NodePool, "NoSharedInfiniBand", fmt.Sprintf(
				"%d nodes have InfiniBand, and cannot reach each other over it: a fabric spans one scale set, and each node is a scale set of its own. "+
					"Run jobs that need InfiniBand between nodes on an ordinary agent pool", len(uids))))
		}
		seen.Insert(uids...)
	}
	c.infiniBand = seen
	return nil
}
