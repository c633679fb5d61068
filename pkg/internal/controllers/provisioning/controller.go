// Package provisioning is core's provisioning loop, with the fleet planner between scheduling and creating.
package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	core "sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/fleet"
)

// Controller runs in the place of core's provisioner.
type Controller struct {
	core     *core.Provisioner
	planner  *fleet.Planner
	recorder events.Recorder
	// counted are the held pods whose split has been reported. Later rounds split them again.
	counted sets.Set[types.UID]
}

// Replace returns core's controllers with a Controller for the provisioner. They must have been built with Intercept's client.
func Replace(all []controller.Controller, planner *fleet.Planner, recorder events.Recorder) ([]controller.Controller, error) {
	all = slices.Clone(all)
	for i, c := range all {
		if provisioner, ok := c.(*core.Provisioner); ok {
			all[i] = &Controller{core: provisioner, planner: planner, recorder: recorder}
			return all, nil
		}
	}
	return nil, errors.New("core's controllers include no provisioner; set --split-claims=false")
}

// Register takes the name of core's loop, so that its metrics and logs stay where they were.
func (c *Controller) Register(ctx context.Context, mgr manager.Manager) error {
	if err := followPools(ctx, mgr.GetCache()); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named(c.core.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile rehearses core's own loop, which batches triggers, waits for the cluster's state and keeps the
// capacity buffers' books in ways that it does not export. Only if that wants claims is there anything to plan.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	if result, err := c.core.Reconcile(rehearsal(ctx)); !errors.Is(err, errClaimsWanted) {
		return result, err
	}
	if err := c.provision(injection.WithControllerName(ctx, c.core.Name())); err != nil {
		return reconciler.Result{}, err
	}
	return reconciler.Result{RequeueAfter: singleton.RequeueImmediately}, nil
}

func (c *Controller) provision(ctx context.Context) error {
	// Disruption may have made a claim meanwhile. The pods that wanted one must not lose their trigger.
	if !c.planner.Cluster.Synced(ctx) {
		c.core.TriggerReconcile()
		return nil
	}
	results, err := c.core.Schedule(ctx)
	if err != nil {
		return fmt.Errorf("scheduling, %w", err)
	}
	plan, err := c.planner.Plan(ctx, results)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed planning the fleet, launching the claims as they are")
		plan = fleet.Plan{Launch: results.NewNodeClaims}
	}
	if _, err := c.core.CreateNodeClaims(ctx, plan.Launch, core.WithReason(metrics.ProvisionedReason), core.RecordPodNomination); err != nil {
		return err
	}
	c.report(plan)
	return nil
}
