// Package diagnosis says why a NodePool can launch nothing, or a pod gets no machine.
// Core sees only that offerings are unavailable, and cannot tell why.
package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// Controller writes a condition and events on the NodePools of one platform.
type Controller struct {
	loop.Env

	// infiniBand holds the claims with InfiniBand that the last pass saw.
	infiniBand sets.Set[types.UID]
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return c.Every(m, "diagnosis", c.Resync, c.Diagnose)
}

type pool struct {
	*karpv1.NodePool
	class backend.NodeClass
}

// Diagnose makes one pass.
func (c *Controller) Diagnose(ctx context.Context) error {
	var list karpv1.NodePoolList
	if err := c.Client.List(ctx, &list); err != nil {
		return fmt.Errorf("listing nodepools, %w", err)
	}
	// In order, so that a message stays the same from pass to pass.
	slices.SortFunc(list.Items, func(a, b karpv1.NodePool) int { return strings.Compare(a.Name, b.Name) })
	var all []pool
	var errs []error
	for i := range list.Items {
		p := pool{NodePool: &list.Items[i]}
		if !c.Serves(p.Spec.Template.Spec.NodeClassRef) || !p.DeletionTimestamp.IsZero() {
			continue
		}
		// Core reports a class that is missing or not ready.
		var err error
		if p.class, err = c.Class(ctx, c.Client, p.Spec.Template.Spec.NodeClassRef); err != nil || len(c.Types.Inspect(p.class).Sizes) == 0 {
			continue
		}
		all, errs = append(all, p), append(errs, c.diagnosePool(ctx, p), reportStartupTaints(ctx, c.Env, p.NodePool))
	}
	return errors.Join(append(errs, c.warnOfInfiniBand(ctx, all))...)
}

func (c *Controller) diagnosePool(ctx context.Context, p pool) error {
	// A pool that is at its limits works as it was meant to.
	cause := c.cause(p, offerings.ForNodePool(p.NodePool).WithoutLimits())
	if problems := validation.IsValidLabelValue(p.Name); len(problems) > 0 {
		cause = &backend.Cause{Reason: "InvalidName", Detail: fmt.Sprintf(
			"the name becomes the value of the label %s, which %s", karpv1.NodePoolLabelKey, problems[0])}
	}
	if cause != nil {
		c.Recorder.Publish(event.Warning(p.NodePool, cause.Reason, "Can launch nothing: "+cause.Error()))
	}
	return loop.PatchStatus(ctx, c.Client, p.NodePool, func() {
		conditions := p.StatusConditions(status.WithClock(c.Clock))
		if cause == nil {
			conditions.SetTrue(v1alpha1.NodePoolConditionLaunchable)
		} else {
			conditions.SetFalse(v1alpha1.NodePoolConditionLaunchable, cause.Reason, cause.Error())
		}
	})
}

func (c *Controller) cause(p pool, consumer offerings.Requester) *backend.Cause {
	_, err := c.Types.Choose(p.class, consumer)
	cause, _ := errors.AsType[*backend.Cause](err)
	return cause
}
