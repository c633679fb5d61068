// Package provisioning is core's provisioning loop, with Joiner's steps between scheduling and creating:
// it learns from earlier launches, plans cheaper machines, and makes only the claims that can launch.
package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	core "sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/controller/brake"
	"github.com/joiner-dev/joiner/pkg/internal/controller/daemonlearner"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
)

// Controller runs in the place of core's provisioner.
type Controller struct {
	// Client shows the cluster as it is, unlike CoreClient.
	Client    client.Client
	Recorder  events.Recorder
	Platforms platform.Set
	Brake     *brake.Brake
	Daemons   *daemonlearner.Learner
	// Split says whether the planner may replace core's claims.
	Split bool
	// RefusalTimeout is how long kube-scheduler may refuse a pod on a running node before it gets a new one.
	RefusalTimeout time.Duration
	// Resync is how often the brake and the learner look at the cluster between rounds.
	Resync time.Duration

	core     *core.Provisioner
	planner  *planner.Planner
	refusals refusals
	// observed is when a plan of core's was last looked at.
	observed time.Time
	// counted are the held pods whose split has been reported. Later rounds split them again.
	counted sets.Set[types.UID]
}

// Replace returns core's controllers with c in the place of the provisioner. They and the planner must use CoreClient.
func (c *Controller) Replace(all []controller.Controller, planner *planner.Planner) ([]controller.Controller, error) {
	all = slices.Clone(all)
	for i, other := range all {
		if provisioner, ok := other.(*core.Provisioner); ok {
			all[i], c.core, c.planner = c, provisioner, planner
			return all, nil
		}
	}
	return nil, errors.New("core's controllers include no provisioner")
}

// Register takes the name of core's loop, so that its metrics and logs stay where they were.
func (c *Controller) Register(ctx context.Context, mgr manager.Manager) error {
	return errors.Join(followPools(ctx, mgr.GetCache()), c.registerReview(mgr),
		builder.ControllerManagedBy(mgr).Named(c.core.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c)))
}

// Reconcile rehearses core's own loop, which batches triggers, waits for the cluster's state and keeps the
// capacity buffers' books in ways that it does not export. Only if that wants claims is there anything to plan.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	_, err := c.core.Reconcile(rehearsal(ctx))
	switch ctx := injection.WithControllerName(ctx, c.core.Name()); {
	case errors.Is(err, errClaimsWanted):
		err = c.provision(ctx)
	case err == nil:
		err = c.checkOnPending(ctx)
	}
	if err != nil {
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
	results, err := c.schedule(ctx)
	if err != nil {
		return err
	}
	plan := planner.Plan{Launch: results.NewNodeClaims}
	if c.Split {
		if cheaper, err := c.planner.Plan(ctx, results); err != nil {
			log.FromContext(ctx).Error(err, "failed planning the fleet, launching the claims as they are")
		} else {
			plan = cheaper
		}
	}
	claims, err := c.admit(ctx, plan.Launch)
	if err != nil {
		return fmt.Errorf("checking which claims can launch, %w", err)
	}
	if _, err := c.core.CreateNodeClaims(ctx, claims, core.WithReason(metrics.ProvisionedReason), core.RecordPodNomination); err != nil {
		return err
	}
	if len(claims) > 0 && len(claims) < len(plan.Launch) {
		// The pods that were left out may fit another NodePool.
		c.core.TriggerReconcile()
	}
	c.report(plan)
	return nil
}
