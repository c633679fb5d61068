package repair

import (
	"context"
	"fmt"
	"math"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/nodes"
)

// breakerShare is core's: with more of a pool unhealthy than this, the cause is probably not in the nodes.
const breakerShare = 0.2

// deleteFirst removes a broken node whose own quota is all that keeps its replacement from launching.
// Core launches first, and would wait for ever.
func (c *Controller) deleteFirst(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) error {
	m, known := c.Inventory.Lookup(c.MachineName(claim))
	vetoed := node.Annotations[karpv1.DoNotRepairAnnotationKey] == "true" || claim.Annotations[karpv1.DoNotRepairAnnotationKey] == "true"
	if !known || vetoed || c.opts.QuotaWait == 0 || claim.Labels[karpv1.NodePoolLabelKey] == "" {
		return nil
	}
	class, consumer, err := c.Replacement(ctx, claim)
	if err != nil || !c.Types.OnlyQuotaBlocks(class, consumer, m) {
		return err
	}

	c.deleting.Lock()
	defer c.deleting.Unlock()
	broken := nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).LastTransitionTime
	if c.Clock.Since(broken.Time) < c.opts.QuotaWait {
		return nil
	}
	if allowed, err := c.poolAllows(ctx, claim); !allowed {
		return err
	}
	if c.Inventory.SettledNow(ctx) != nil {
		return nil
	}
	drain := lo.Ternary(nodes.Ready(node), c.opts.DrainTimeout, 0)
	if err := nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, c.Client, claim, c.Clock.Now().Add(drain)); err != nil {
		return err
	}
	if err := loop.Delete(ctx, c.Client, claim); err != nil {
		return err
	}
	c.Recorder.Publish(event.Warning(claim, "DeletedBeforeReplacement", fmt.Sprintf(
		"Node %s is broken, and for %s its own quota has been all that blocks a replacement; deleting it first", node.Name, c.opts.QuotaWait)))
	log.FromContext(ctx).Info("deleted broken nodeclaim to free its quota")
	return nil
}

// poolAllows applies the budget and the breaker that core would, and waits for a replacement that is on its way.
func (c *Controller) poolAllows(ctx context.Context, claim *karpv1.NodeClaim) (bool, error) {
	var pool karpv1.NodePool
	if err := c.Client.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, &pool); err != nil {
		return false, err
	}
	// A pool that is not ready would launch nothing in the node's place.
	if !pool.StatusConditions().Root().IsTrue() || !pool.DeletionTimestamp.IsZero() {
		return false, nil
	}
	// Read live, because the cache may lack the delete that another worker has just made.
	var claims karpv1.NodeClaimList
	if err := c.Live.List(ctx, &claims, nodeclaimutils.ForNodePool(pool.Name)); err != nil {
		return false, err
	}
	var total, unhealthy, disrupting int
	for i := range claims.Items {
		other := &claims.Items[i]
		deleting := !other.DeletionTimestamp.IsZero()
		if !deleting && other.UID != claim.UID && loop.Condition(other, karpv1.ConditionTypeLaunched).IsTrue() &&
			!loop.Condition(other, karpv1.ConditionTypeInitialized).IsTrue() && other.CreationTimestamp.After(claim.CreationTimestamp.Time) {
			// It may be the replacement, and what took the last of the quota.
			return false, nil
		}
		node, err := c.RegisteredNode(ctx, other)
		if err != nil {
			return false, err
		}
		if node == nil {
			continue
		}
		total++
		if !nodes.Ready(node) || nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).Status == corev1.ConditionTrue {
			unhealthy++
		}
		if deleting || loop.Condition(other, karpv1.ConditionTypeRebooting).IsTrue() {
			disrupting++
		}
	}
	return unhealthy <= int(math.Ceil(breakerShare*float64(total))) &&
		disrupting < pool.MustGetAllowedDisruptions(c.Clock, total, karpv1.DisruptionReasonUnhealthy), nil
}
