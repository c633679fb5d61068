package repair

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

var (
	errProtected = errors.New("a do-not-disrupt pod runs on the node, so its repair is deferred")
	errNoVerdict = errors.New("the node is not Ready, but has not been so for its toleration")
)

// Guard returns a client for core that looks at a node once more when a repair is about to evict its pods.
// Core may act on a verdict from minutes ago, or from before a restart, and its repair spares no pod.
func Guard(c client.Client, clk clock.Clock) client.Client { return guard{c, clk} }

type guard struct {
	client.Client
	clock clock.Clock
}

func (g guard) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	if claim, ok := obj.(*karpv1.NodeClaim); ok && injection.GetControllerName(ctx) == new(disruption.Queue).Name() && loop.UnderRepair(claim) {
		if err := g.mayEvict(ctx, claim); errors.Is(err, errProtected) {
			// This ends core's command. The job may run for days, and core would keep the replacement idle meanwhile.
			return disruption.NewUnrecoverableError(err)
		} else if err != nil {
			return err
		}
	}
	return g.Client.Delete(ctx, obj, opts...)
}

func (g guard) Status() client.SubResourceWriter { return rebootGuard{g.Client.Status(), g} }

type rebootGuard struct {
	client.SubResourceWriter
	guard guard
}

// Patch checks the write with which core's disruption controller commits a reboot.
func (g rebootGuard) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	if claim, ok := obj.(*karpv1.NodeClaim); ok && injection.GetControllerName(ctx) == new(disruption.Controller).Name() &&
		loop.UnderRepair(claim) && loop.Condition(claim, karpv1.ConditionTypeRebooting).IsTrue() {
		if err := g.guard.mayEvict(ctx, claim); err != nil {
			return err
		}
	}
	return g.SubResourceWriter.Patch(ctx, obj, patch, opts...)
}

func (g guard) mayEvict(ctx context.Context, claim *karpv1.NodeClaim) error {
	node, err := nodeclaimutils.NodeForNodeClaim(ctx, g.Client, claim)
	if err != nil {
		return nodeclaimutils.IgnoreNodeNotFoundError(err)
	}
	protected, err := nodes.Protected(ctx, g.Client, g.clock, node)
	if err != nil {
		return err
	}
	repair, _ := nodes.RepairOf(claim)
	due := nodeutils.GetCondition(node, v1alpha1.NodeConditionNeedsRepair).Status == corev1.ConditionTrue
	switch down := due && repair.Outage && !nodes.Ready(node); {
	case len(protected) > 0 && !down:
		return errProtected
	case !due && !nodes.Ready(node):
		return errNoVerdict
	default:
		return nil
	}
}
