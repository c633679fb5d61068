package kaito

import (
	"context"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
)

// diskPredictor is a back end whose claims choose their own disk, which the catalogue of sizes cannot know.
type diskPredictor interface {
	PredictDisk(claim *karpv1.NodeClaim) (capacity, allocatable corev1.ResourceList)
}

// Disk corrects the disk size in the status of KAITO's claims. The status shows the requested size at first, and the Node's once the Node has joined.
type Disk struct {
	loop.Env
}

func (c *Disk) Register(_ context.Context, m manager.Manager) error {
	return c.ForClaims(m, "disk", loop.Interest{Claims: fromKAITO, Nodes: true}, c)
}

func (c *Disk) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	node, err := c.RegisteredNode(ctx, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	var capacity, allocatable corev1.ResourceList
	predictor, predicts := c.Backend.(diskPredictor)
	switch {
	case node != nil:
		capacity, allocatable = node.Status.Capacity, node.Status.Allocatable
	// A claim whose launch has failed has no allocatable resources, and must not get any here.
	case predicts && !loop.Registered(claim) && len(claim.Status.Allocatable) > 0:
		capacity, allocatable = predictor.PredictDisk(claim)
	}
	if capacity.StorageEphemeral().IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, loop.PatchStatus(ctx, c.Client, claim, func() {
		const disk = corev1.ResourceEphemeralStorage
		claim.Status.Capacity = lo.Assign(claim.Status.Capacity, corev1.ResourceList{disk: capacity[disk]})
		claim.Status.Allocatable = lo.Assign(claim.Status.Allocatable, corev1.ResourceList{disk: allocatable[disk]})
	})
}
