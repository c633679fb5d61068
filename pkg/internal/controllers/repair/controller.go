// Package repair decides when a node needs repair, and of what kind. It says so in
// a condition on the Node; core then reboots or replaces it, within the pool's budgets.
package repair

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/samber/lo"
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
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/nodes"
)

// maxHistories is twice the nodes of the largest cluster. Those of deleted claims age out.
const maxHistories = 10_000

// Controller judges the health of registered nodes.
type Controller struct {
	loop.Env
	opts      Options
	canReboot bool
	histories *lru.Cache
	// deleting makes the check of a budget and the delete that uses it one step.
	deleting sync.Mutex
}

// New returns a controller. With canReboot, Options.Policies must have been given true too.
func New(env loop.Env, opts Options, canReboot bool) *Controller {
	return &Controller{Env: env, opts: opts, canReboot: canReboot, histories: lru.New(maxHistories)}
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return c.ForClaims(m, "repair", loop.Interest{Claims: loop.Registered, Nodes: true}, c)
}

// Reconcile looks again only while the node has a fault, or had one lately.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	node, err := c.RegisteredNode(ctx, claim)
	if node == nil || !claim.DeletionTimestamp.IsZero() {
		c.histories.Remove(claim.UID)
		return reconcile.Result{}, err
	}
	if err := c.dropStaleDeadline(ctx, claim); err != nil {
		return reconcile.Result{}, err
	}
	now, h := c.Clock.Now(), c.history(claim.UID)
	rebooted, initialized := loop.Condition(claim, karpv1.ConditionTypeRebooting), loop.Condition(claim, karpv1.ConditionTypeInitialized)
	switch {
	case rebooted.IsTrue():
		// With the verdict still standing, core would reboot the node again straight away.
		*h = history{}
		if err := c.acquit(ctx, node); err != nil {
			return reconcile.Result{}, err
		}
		// Core fences the node itself. A cordon would make it buy another machine for the evicted pods.
		if err := loop.Patch(ctx, c.Client, node, func() { nodes.Uncordon(node) }); err != nil {
			return reconcile.Result{}, err
		}
		return c.Again(), c.replaceIfStalled(ctx, claim, node)
	case c.Inventory.Hold(ctx) != "" || c.Inventory.Doubt(c.MachineName(claim)) != nil:
		// A stopped, upgrading or cut-off platform makes healthy nodes look broken.
		*h = history{floor: now}
		return c.Again(), c.acquit(ctx, node)
	case rebooted != nil:
		h.floor = lo.Latest(h.floor, rebooted.LastTransitionTime.Time)
	case initialized.IsTrue():
		h.floor = lo.Latest(h.floor, initialized.LastTransitionTime.Time)
	case !kaito.Is(claim):
		// A new node has faults until its driver is in. The deadline to initialize judges it.
		return reconcile.Result{}, nil
	}

	v := h.observe(node.Status.Conditions, now, c.opts)
	if v.remedy == none || nodes.RepairVetoed(node, claim) {
		if err := c.acquit(ctx, node); err != nil || len(h.faults) == 0 {
			return reconcile.Result{}, err
		}
		return c.Again(), nil
	}
	if !c.canReboot || kaito.Is(claim) || rebooted != nil && now.Sub(rebooted.LastTransitionTime.Time) < c.opts.RelapseWindow {
		v.remedy = replace
	}
	return c.Again(), c.act(ctx, claim, node, v, h.silent(c.opts))
}

// act hands a fault that is due to core, unless a long job may still be running on the node.
func (c *Controller) act(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node, v verdict, silent bool) error {
	if err := loop.Patch(ctx, c.Client, node, func() { nodes.Cordon(node, v.what) }); err != nil {
		return err
	}
	protected, err := nodes.Protected(ctx, c.Client, c.Clock, node)
	if err != nil {
		return err
	}
	if len(protected) > 0 && !silent {
		const reason = "RepairDeferred"
		message := fmt.Sprintf("%s on node %s. It is cordoned, and will be repaired once these do-not-disrupt pods end: %s. To evict them, annotate the node with %s=true",
			v.what, node.Name, nodes.Names(protected), v1alpha1.AnnotationEvictOnFault)
		c.Recorder.Publish(event.Warning(node, reason, message), event.Warning(claim, reason, message))
		for _, pod := range protected {
			c.Recorder.Publish(event.Warning(pod, reason, message))
		}
		return c.declare(ctx, node, corev1.ConditionFalse, reason, v.what)
	}

	c.Recorder.Publish(event.Warning(claim, "NeedsRepair", fmt.Sprintf("%s on node %s; remedy: %s", v.what, node.Name, v.remedy)))
	switch err := c.declare(ctx, node, corev1.ConditionTrue, v.reason(), v.what); {
	case err != nil || v.remedy != replace:
		return err
	case kaito.Is(claim):
		return c.replaceWithoutPool(ctx, claim, node)
	default:
		return c.deleteFirst(ctx, claim, node)
	}
}

// dropStaleDeadline undoes the first step of a repair that never took its second.
// The next ordinary drain would find the deadline long past, and spare no pod.
func (c *Controller) dropStaleDeadline(ctx context.Context, claim *karpv1.NodeClaim) error {
	if !lo.HasKey(claim.Annotations, karpv1.NodeClaimTerminationTimestampAnnotationKey) || loop.UnderRepair(claim) {
		return nil
	}
	return loop.Patch(ctx, c.Client, claim, func() { delete(claim.Annotations, karpv1.NodeClaimTerminationTimestampAnnotationKey) })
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

func isVerdict(c corev1.NodeCondition) bool { return c.Type == v1alpha1.NodeConditionNeedsRepair }

// declare sets the condition that core acts on while it is True.
func (c *Controller) declare(ctx context.Context, node *corev1.Node, status corev1.ConditionStatus, reason, message string) error {
	want := corev1.NodeCondition{Type: v1alpha1.NodeConditionNeedsRepair, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(c.Clock.Now())}
	return loop.PatchStatus(ctx, c.Client, node, func() {
		i := slices.IndexFunc(node.Status.Conditions, isVerdict)
		if i < 0 {
			node.Status.Conditions = append(node.Status.Conditions, want)
			return
		}
		if node.Status.Conditions[i].Status == status {
			want.LastTransitionTime = node.Status.Conditions[i].LastTransitionTime
		}
		node.Status.Conditions[i] = want
	})
}

// acquit withdraws the verdict. The cordon stays for as long as the Node shows a fault.
func (c *Controller) acquit(ctx context.Context, node *corev1.Node) error {
	if !slices.ContainsFunc(node.Status.Conditions, isVerdict) && !lo.HasKey(node.Annotations, v1alpha1.AnnotationCordoned) {
		return nil
	}
	if err := loop.PatchStatus(ctx, c.Client, node, func() { node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, isVerdict) }); err != nil {
		return err
	}
	if slices.ContainsFunc(node.Status.Conditions, func(k corev1.NodeCondition) bool {
		_, on := c.opts.toleration(k.Type)
		return on && remedyFor(k) != none
	}) {
		return nil
	}
	return loop.Patch(ctx, c.Client, node, func() { nodes.Uncordon(node) })
}
