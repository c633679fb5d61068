// Package buffers keeps core from taking a CapacityBuffer's new node for an empty one.
//
// Each round of provisioning notes which nodes hold a buffer, by provider ID. A note made under a claim's
// provisional ID does not protect its node, and core would not run another round for up to 30 seconds.
package buffers

import (
	"context"
	"errors"
	"fmt"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
)

// Controller asks for a round whenever a claim initializes. Its ID is final by then, and core waits 15 seconds before it removes an empty node.
type Controller struct {
	trigger func()
}

// New returns a controller for the provisioner among core's controllers.
func New(all []controller.Controller) (*Controller, error) {
	for _, c := range all {
		if provisioner, ok := c.(*provisioning.Provisioner); ok {
			return &Controller{trigger: provisioner.TriggerReconcile}, nil
		}
	}
	return nil, errors.New("core's controllers include no provisioner; turn off the gate CapacityBuffer")
}

// Register adds the controller to a manager.
func (c *Controller) Register(ctx context.Context, m manager.Manager) error {
	claims, err := m.GetCache().GetInformer(ctx, &karpv1.NodeClaim{})
	if err == nil {
		_, err = claims.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			UpdateFunc: func(before, after any) { c.changed(before.(*karpv1.NodeClaim), after.(*karpv1.NodeClaim)) },
		})
	}
	if err != nil {
		return fmt.Errorf("watching nodeclaims, %w", err)
	}
	return nil
}

func (c *Controller) changed(before, after *karpv1.NodeClaim) {
	if initialized(after) && !initialized(before) {
		c.trigger()
	}
}

// initialized gets the cache's copy, which it must not write to.
func initialized(claim *karpv1.NodeClaim) bool {
	return lo.ContainsBy(claim.Status.Conditions, func(c status.Condition) bool { return c.Type == karpv1.ConditionTypeInitialized && c.IsTrue() })
}
