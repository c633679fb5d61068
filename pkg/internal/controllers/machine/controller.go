// Package machine carries a launch on from Create, until the claim has its Node or has been given up.
package machine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/instancetype"
	"github.com/joiner-dev/joiner/pkg/internal/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/launch"
)

// noticeable is the wait that is worth an event.
const noticeable = 30 * time.Second

// Controller looks after claims that have a provisional ID.
type Controller struct {
	loop.Env
	// JoinTimeout is how long a running machine has for its Node to appear.
	JoinTimeout time.Duration
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	unbound := func(claim *karpv1.NodeClaim) bool { return c.IsProvisional(claim) || !claim.DeletionTimestamp.IsZero() }
	return c.ForClaims(m, "machine", loop.Interest{Claims: unbound, Nodes: true}, c)
}

// Reconcile is level-triggered throughout, because core's own patches take no lock and can undo any step.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !claim.DeletionTimestamp.IsZero() {
		if err := c.noteTimeout(ctx, claim); err != nil {
			return reconcile.Result{}, err
		}
		return c.registerForDrain(ctx, claim)
	}
	if !c.IsProvisional(claim) {
		return reconcile.Result{}, nil
	}
	class, err := c.Class(ctx, c.Client, claim.Spec.NodeClassRef)
	if err != nil {
		return c.delayed(claim, err)
	}
	if cause := launch.Failure(claim); cause != nil {
		return c.wrapUp(ctx, class, claim, cause)
	}
	joined, err := c.Nodes(ctx, c.Client, backend.OwnerOf(claim))
	if err != nil {
		return reconcile.Result{}, err
	}
	if len(joined) > 0 {
		if m, ok := c.Inventory.Lookup(c.MachineName(claim)); ok {
			if err := c.describe(ctx, class, claim, m); err != nil {
				return reconcile.Result{}, err
			}
		}
		return reconcile.Result{}, bind(ctx, c.Client, claim, joined)
	}

	m, err := c.Launcher.Launch(ctx, class, claim)
	if cause, final := errors.AsType[*instancetype.Unavailable](err); final {
		return reconcile.Result{}, c.giveUp(ctx, claim, cause)
	}
	if err := c.describe(ctx, class, claim, m); err != nil {
		return reconcile.Result{}, err
	}
	if _, held := errors.AsType[*inventory.HeldError](err); held {
		// By the end of a hold the pods may have found room. If not, the scheduler asks again.
		if maker, makerErr := launch.MakerOf(ctx, c.Client, claim); makerErr == nil && maker == launch.Scheduler {
			return reconcile.Result{}, c.giveUp(ctx, claim, &instancetype.Unavailable{Reason: "PlatformBusy", Message: err.Error()})
		}
	}
	switch {
	case errors.Is(err, launch.ErrQueued):
		if c.Clock.Since(claim.CreationTimestamp.Time) > noticeable {
			c.Recorder.Publish(event.Normal(claim, "LaunchQueued", "No machine yet: "+err.Error()))
		}
		return reconcile.Result{RequeueAfter: time.Second}, nil
	case errors.Is(err, launch.ErrUnderWay):
		return reconcile.Result{RequeueAfter: time.Second}, nil
	case err != nil:
		return c.delayed(claim, err)
	default:
		return c.await(ctx, class, claim, m)
	}
}

func (c *Controller) delayed(claim *karpv1.NodeClaim, err error) (reconcile.Result, error) {
	c.Recorder.Publish(event.Warning(claim, "LaunchDelayed", fmt.Sprintf("No machine yet, and Joiner keeps trying: %s", err)))
	return reconcile.Result{}, fmt.Errorf("launching, %w", err)
}

// await watches a machine whose Node has not joined.
func (c *Controller) await(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, m backend.Machine) (reconcile.Result, error) {
	if m.Failure != nil && m.State != backend.Failed {
		c.Recorder.Publish(event.Warning(claim, "LaunchDelayed", fmt.Sprintf("Machine %s is held up, and Joiner keeps trying: %s", m.Name, m.Failure)))
	}
	if m.State == backend.Creating {
		return c.Again(), c.extendRegistration(ctx, claim)
	}
	// The user's hold is no reason to wait: it keeps the remains, and launches go on.
	if c.Inventory.Err() != nil || c.Inventory.PlatformHold() != "" {
		return c.Again(), nil //nolint:nilerr // The NodeClass shows why.
	}
	var cause *instancetype.Unavailable
	switch {
	case m.State == backend.Failed:
		if cause = c.Types.Block(class, instancetype.ForNodeClaim(claim), m.Failure); cause != nil {
			return reconcile.Result{}, c.failed(ctx, claim, cause)
		}
		cause = &instancetype.Unavailable{Reason: "LaunchFailed", Message: m.Failure.Error()}
	case m.State == backend.Unknown && c.Inventory.TimeInState(m.Name) >= c.JoinTimeout:
		// The pods get another host. This says nothing about the image or the class.
		return reconcile.Result{}, c.failed(ctx, claim, &instancetype.Unavailable{Reason: "HostUnreachable", Message: m.Failure.Error()})
	case !m.State.Changing() && c.Inventory.TimeInState(m.Name) >= c.JoinTimeout:
		cause = &instancetype.Unavailable{Reason: "NodeNeverJoined", Message: fmt.Sprintf(
			"machine %s has run for %s and its node has not joined; check that its subnet reaches the API server", m.Name, c.JoinTimeout)}
	default:
		return c.Again(), nil
	}
	if err := c.NodeFailed(ctx, class, claim, m, cause.Message); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, c.failed(ctx, claim, cause)
}

// extendRegistration keeps core from giving up, after 15 minutes, on a machine that the platform
// is still making. The scheduler's claims are left to that limit, since it has other choices.
func (c *Controller) extendRegistration(ctx context.Context, claim *karpv1.NodeClaim) error {
	const step, limit = 2 * time.Minute, time.Hour
	registered := loop.Condition(claim, karpv1.ConditionTypeRegistered)
	if registered == nil || c.Clock.Since(registered.LastTransitionTime.Time) < step || c.Clock.Since(claim.CreationTimestamp.Time) > limit {
		return nil
	}
	if maker, err := launch.MakerOf(ctx, c.Client, claim); err != nil || maker == launch.Scheduler {
		return err
	}
	return loop.PatchStatus(ctx, c.Client, claim, func() {
		for i, condition := range claim.Status.Conditions {
			if condition.Type == karpv1.ConditionTypeRegistered {
				claim.Status.Conditions[i].LastTransitionTime.Time = c.Clock.Now()
			}
		}
	})
}

// describe makes the claim say what its machine is, which Create may have had no time to learn.
func (c *Controller) describe(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, m backend.Machine) error {
	want := claim.DeepCopy()
	c.Launcher.Describe(class, want, m)
	// The labels go last, because they are what tells that the claim is up to date.
	if err := loop.PatchStatus(ctx, c.Client, claim, func() { claim.Status = want.Status }); err != nil {
		return err
	}
	return loop.Patch(ctx, c.Client, claim, func() { claim.Labels, claim.Annotations = want.Labels, want.Annotations })
}
