package garbagecollection

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// cleanUpClaimed deletes the spare machines of registered claims, and uncordons the Nodes whose claims have been restored.
func (c *Controller) cleanUpClaimed(ctx context.Context, claims []karpv1.NodeClaim) error {
	var errs []error
	for _, claim := range lo.ToSlicePtr(claims) {
		if !loop.Registered(claim) || !claim.DeletionTimestamp.IsZero() {
			continue
		}
		if m, _ := c.Machine(claim); m.HasSpare {
			errs = append(errs, c.collectSpare(ctx, claim.DeepCopy()))
		}
		if backend.OwnerOf(claim).UID != claim.UID {
			errs = append(errs, c.uncordon(ctx, claim.DeepCopy()))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) collectSpare(ctx context.Context, claim *karpv1.NodeClaim) error {
	err := c.DeleteSpare(ctx, c.Client, c.MachineID(claim), claim.Status.ProviderID)
	message := "The claim has a second machine, which is being deleted"
	if inUse, busy := platform.InUse(err); busy {
		message, err = fmt.Sprintf("The claim has a second machine, which is billed until you drain it or its pods end: %s", inUse), nil
	}
	c.Recorder.Publish(event.Warning(claim, "SpareMachine", message))
	return err
}

func (c *Controller) uncordon(ctx context.Context, claim *karpv1.NodeClaim) error {
	node, err := c.RegisteredNode(ctx, claim)
	if node == nil {
		return err
	}
	return loop.Patch(ctx, c.Client, node, func() { platform.ReopenOrphan(node) })
}
