// Package repair decides when a node needs repair, and of what kind. It says so in
// a condition on the Node; core then reboots or replaces it, within the pool's budgets.
package repair

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/nodes"
)

const (
	// relapseWindow is how long after a reboot any new fault means replacement.
	relapseWindow = 24 * time.Hour
	// maxHistories is twice the nodes of the largest cluster. Those of deleted claims age out.
	maxHistories = 10_000
)

// Controller judges the health of registered nodes.
type Controller struct {
	loop.Env
	opts      Options
	canReboot bool
	histories *lru.Cache
	// deleting makes the check of a budget and the delete that uses it one step.
	deleting sync.Mutex
}

// New returns a controller. canReboot must be what Options.Policies was given.
func New(env loop.Env, opts Options, canReboot bool) *Controller {
	return &Controller{Env: env, opts: opts, canReboot: canReboot, histories: lru.New(maxHistories)}
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return c.ForClaims(m, "repair", c)
}

// Reconcile looks again only while the node has a fault, or had one lately.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	node, err := c.RegisteredNode(ctx, claim)
	if node == nil || !claim.DeletionTimestamp.IsZero() {
		c.histories.Remove(claim.UID)
		return reconcile.Result{}, err
	}
	now, h := c.Clock.Now(), c.history(claim.UID)
	rebooted := loop.Condition(claim, karpv1.ConditionTypeRebooting)
	switch {
	case rebooted.IsTrue():
		// With the verdict still standing, core would reboot the node again straight away.
		*h = history{}
		return reconcile.Result{}, c.declare(ctx, node, verdict{}, false)
	case c.Inventory.Hold(ctx) != "":
		// A stopped or upgrading platform makes healthy nodes look broken.
		*h = history{floor: now}
		return c.Again(), c.declare(ctx, node, verdict{}, false)
	case rebooted != nil && rebooted.LastTransitionTime.After(h.floor):
		h.floor = rebooted.LastTransitionTime.Time
	}

	v := h.observe(node.Status.Conditions, now, c.opts)
	if v.remedy == none {
		if err := c.declare(ctx, node, v, false); err != nil || len(h.faults) == 0 {
			return reconcile.Result{}, err
		}
		return c.Again(), nil
	}
	if !c.canReboot || rebooted != nil && now.Sub(rebooted.LastTransitionTime.Time) < relapseWindow {
		v.remedy = replace
	}
	protected, err := nodes.Protected(ctx, c.Client, c.Clock, node)
	if err != nil {
		return reconcile.Result{}, err
	}
	if len(protected) > 0 {
		message := fmt.Sprintf("%s on node %s. It is cordoned, and will be repaired once these do-not-disrupt pods end: %s. To evict them, annotate the node with %s=true",
			v.what, node.Name, nodes.Names(protected), v1alpha1.AnnotationEvictOnFault)
		c.Recorder.Publish(event.Warning(node, "RepairDeferred", message), event.Warning(claim, "RepairDeferred", message))
		for _, pod := range protected {
			c.Recorder.Publish(event.Warning(pod, "RepairDeferred", message))
		}
		return c.Again(), c.declare(ctx, node, v, true)
	}
	c.Recorder.Publish(event.Warning(claim, "NeedsRepair", fmt.Sprintf("%s on node %s; remedy: %s", v.what, node.Name, v.remedy)))
	if err := c.declare(ctx, node, v, false); err != nil || v.remedy != replace {
		return c.Again(), err
	}
	return c.Again(), c.deleteFirst(ctx, claim, node)
}

// history is used without a lock, because a claim is reconciled by one worker at a time.
func (c *Controller) history(claim types.UID) *history {
	if h, ok := c.histories.Get(claim); ok {
		return h.(*history)
	}
	h := &history{}
	c.histories.Add(claim, h)
	return h
}

// declare cordons a faulty node, and sets the condition that core acts on unless the repair is deferred.
func (c *Controller) declare(ctx context.Context, node *corev1.Node, v verdict, deferred bool) error {
	if err := loop.Patch(ctx, c.Client, node, func() {
		if v.remedy == none {
			nodes.Uncordon(node)
		} else {
			nodes.Cordon(node, v.what)
		}
	}); err != nil {
		return err
	}
	want := corev1.NodeCondition{Type: v1alpha1.NodeConditionNeedsRepair, Status: corev1.ConditionTrue, Reason: v.remedy.String(), Message: v.what}
	if deferred {
		want.Status, want.Reason = corev1.ConditionFalse, "RepairDeferred"
	}
	return loop.PatchStatus(ctx, c.Client, node, func() {
		conditions := &node.Status.Conditions
		i := slices.IndexFunc(*conditions, func(k corev1.NodeCondition) bool { return k.Type == want.Type })
		want.LastTransitionTime = metav1.NewTime(c.Clock.Now())
		switch {
		case i < 0 && v.remedy != none:
			*conditions = append(*conditions, want)
		case i < 0:
		case v.remedy == none:
			*conditions = slices.Delete(*conditions, i, i+1)
		default:
			if (*conditions)[i].Status == want.Status {
				want.LastTransitionTime = (*conditions)[i].LastTransitionTime
			}
			(*conditions)[i] = want
		}
	})
}
