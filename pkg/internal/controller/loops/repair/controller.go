// Package repair decides when a node needs repair, and of what kind. It says so in
// a condition on the Node; core then reboots or replaces it, within the pool's budgets.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// maxHistories is twice the nodes of the largest cluster. Those of deleted claims age out.
const maxHistories = 10_000

// Controller judges the health of registered nodes.
type Controller struct {
	loop.Env
	opts      Options
	canReboot bool
	histories *lru.Cache
	pools     recent[tally]
	gpuFleets recent[gpuFleet]
	// deleting makes the check of a budget and the delete that uses it one step.
	deleting sync.Mutex
}

// New returns a controller. With canReboot, Options.Policies must have been given true too.
func New(env loop.Env, opts Options, canReboot bool) *Controller {
	return &Controller{Env: env, opts: opts, canReboot: canReboot, histories: lru.New(maxHistories)}
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return errors.Join(
		(&reportWatcher{Controller: c}).register(m),
		c.ForClaims(m, "repair", loop.Interest{Claims: loop.Registered, Nodes: true}, c))
}

// Reconcile looks again only while the node has a fault or had one lately, or has GPUs whose loss sends no event.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	node, err := c.RegisteredNode(ctx, claim)
	if node == nil {
		c.histories.Remove(claim.UID)
		return reconcile.Result{}, err
	}
	if !claim.DeletionTimestamp.IsZero() {
		c.histories.Remove(claim.UID)
		return reconcile.Result{}, c.skipDrainIfSilent(ctx, claim, node)
	}
	if err := c.dropStaleDeadline(ctx, claim); err != nil {
		return reconcile.Result{}, err
	}
	floor, judged := judgedSince(claim)
	if !judged {
		return reconcile.Result{}, nil
	}
	now, h := c.Clock.Now(), c.history(claim.UID)
	latched, err := c.latch(ctx, claim, node, c.reportsOn(node))
	if err != nil {
		return reconcile.Result{}, err
	}
	if loop.Condition(claim, karpv1.ConditionTypeRebooting).IsTrue() {
		*h = history{}
		return c.Again(), c.awaitReboot(ctx, claim, node)
	}

	hold := c.holdOn(ctx, claim)
	if hold != "" {
		h.held = now
	} else if !h.held.IsZero() {
		// A stopped, upgrading or cut-off platform makes healthy nodes look broken, so every toleration starts anew.
		*h = history{floor: h.held}
	}
	h.floor = lo.Latest(h.floor, floor)
	f, err := c.examine(ctx, claim, node, h, latched.apply(applicable(claim, node), now, c.opts.GPUProblem))
	switch {
	case err != nil:
		return reconcile.Result{}, err
	case f.remedy != none:
		return c.Again(), c.act(ctx, claim, node, f, hold)
	}
	if err := c.clearRepairCondition(ctx, node, f.faulty); err != nil {
		return reconcile.Result{}, err
	}
	if err := loop.Patch(ctx, c.Client, claim, func() { delete(claim.Annotations, v1alpha1.AnnotationRepair) }); err != nil {
		return reconcile.Result{}, err
	}
	switch {
	case hold != "" || f.faulty || len(h.faults) > 0 || len(latched) > 0:
		return c.Again(), nil
	case nodes.UsesDRA(claim):
		return reconcile.Result{RequeueAfter: c.recountInterval()}, nil
	default:
		return reconcile.Result{}, nil
	}
}

// judgedSince returns the time from which a node's faults count. A new node has faults until its
// driver is in, so it is left to the deadline to initialize, which KAITO's claims do not have.
func judgedSince(claim *karpv1.NodeClaim) (time.Time, bool) {
	if rebooted := loop.Condition(claim, karpv1.ConditionTypeRebooting); rebooted != nil {
		return rebooted.LastTransitionTime.Time, true
	}
	if initialized := loop.Condition(claim, karpv1.ConditionTypeInitialized); initialized.IsTrue() {
		return initialized.LastTransitionTime.Time, true
	}
	return time.Time{}, backend.KindOf(claim).LateGPUs
}

// holdOn returns why the claim's machine must be left alone now, if so.
func (c *Controller) holdOn(ctx context.Context, claim *karpv1.NodeClaim) string {
	if hold := c.Inventory.DeletionFreeze(ctx); hold != "" {
		return hold
	}
	if err := c.Inventory.StateUnknown(c.MachineID(claim)); err != nil {
		return err.Error()
	}
	return ""
}

// awaitReboot withdraws the verdict, since core would otherwise reboot the node again straight away.
// The fault stays on the claim, which core deletes if the reboot fails.
func (c *Controller) awaitReboot(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) error {
	// Core fences the node itself. A cordon would make it buy another machine for the evicted pods.
	if err := c.clearRepairCondition(ctx, node, false); err != nil {
		return err
	}
	if repair, deferred := nodes.DeferredRepair(claim); deferred {
		repair.WaitsFor, repair.Advice = "", ""
		if err := loop.Patch(ctx, c.Client, claim, func() { nodes.SetRepair(claim, repair) }); err != nil {
			return err
		}
	}
	return c.replaceIfStalled(ctx, claim, node)
}

// finding is what one look at a node shows.
type finding struct {
	verdict
	// faulty is true if the node shows a fault, whether or not that is due.
	faulty bool
	// outage is true if the node has not been Ready for its whole toleration, without a break.
	outage bool
	// widespread is true if the fault is a loss of GPUs that most such nodes share.
	widespread bool
}

func (c *Controller) examine(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node, h *history, conditions []corev1.NodeCondition) (finding, error) {
	down, err := c.timeOutage(ctx, node, &h.outage)
	if err != nil {
		return finding{}, err
	}
	f, err := c.checkGPUs(ctx, claim, node, h)
	if err != nil {
		return finding{}, err
	}
	now := c.Clock.Now()
	if v := h.observe(conditions, now, c.opts); v.remedy != none {
		f.verdict, f.widespread = v, false
	}
	if down {
		f.verdict, f.outage, f.widespread = verdict{replace, corev1.NodeReady, describe(nodeutils.GetCondition(node, corev1.NodeReady))}, true, false
	}
	f.faulty = f.faulty || lo.SomeBy(lo.Values(h.faults), func(known *fault) bool { return known.active })

	rebooted := loop.Condition(claim, karpv1.ConditionTypeRebooting)
	relapse := rebooted != nil && now.Sub(rebooted.LastTransitionTime.Time) < c.opts.RelapseWindow
	if f.remedy == reboot && (!c.canReboot || backend.KindOf(claim).NoNodePool() || relapse) {
		f.remedy = replace
	}
	return f, nil
}

// act hands a fault that is due to core, unless something defers its repair. The claim gets its record before core gets the verdict.
func (c *Controller) act(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node, f finding, hold string) error {
	if w, ok := leftAlone(claim, node, f, hold); ok {
		if err := c.record(ctx, claim, f, w); err != nil {
			return err
		}
		if w.cause == nodes.WaitTooManyUnhealthy {
			c.Recorder.Publish(event.Warning(claim, reasonBlocked, w.advice))
		}
		return c.clearRepairCondition(ctx, node, f.faulty)
	}
	if err := loop.Patch(ctx, c.Client, node, func() { nodes.Cordon(node, f.what) }); err != nil {
		return err
	}
	protected, err := nodes.ProtectedPods(ctx, c.Client, c.Clock, node)
	if err != nil {
		return err
	}
	if len(protected) > 0 && !f.outage {
		return c.deferForPods(ctx, claim, node, f, protected)
	}

	w, err := c.queued(ctx, claim, node)
	if err != nil {
		return err
	}
	if err := c.record(ctx, claim, f, w); err != nil {
		return err
	}
	c.Recorder.Publish(event.Warning(claim, "NeedsRepair", fmt.Sprintf("%s on node %s; remedy: %s", f.what, node.Name, f.remedy)))
	switch err := c.declare(ctx, node, corev1.ConditionTrue, f.reason(), f.what); {
	case err != nil || f.remedy != replace:
		return err
	case backend.KindOf(claim).NoNodePool():
		return c.replaceWithoutPool(ctx, claim, node)
	default:
		return c.deleteFirst(ctx, claim, node)
	}
}

func (c *Controller) deferForPods(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node, f finding, protected []*corev1.Pod) error {
	const reason = "RepairDeferred"
	if err := c.declare(ctx, node, corev1.ConditionFalse, reason, f.what); err != nil {
		return err
	}
	advice := fmt.Sprintf("The node is cordoned, and will be repaired once these do-not-disrupt pods end: %s. To evict them, annotate the node with %s=true",
		nodes.Names(protected), v1alpha1.AnnotationEvictOnFault)
	message := fmt.Sprintf("%s on node %s. %s", f.what, node.Name, advice)
	c.Recorder.Publish(event.Warning(node, reason, message), event.Warning(claim, reason, message))
	for _, pod := range protected {
		c.Recorder.Publish(event.Warning(pod, reason, message))
	}
	return c.record(ctx, claim, f, wait{nodes.WaitDoNotDisrupt, advice})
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

// clearRepairCondition withdraws the verdict. The cordon stays for as long as the node shows a fault.
func (c *Controller) clearRepairCondition(ctx context.Context, node *corev1.Node, faulty bool) error {
	if !slices.ContainsFunc(node.Status.Conditions, isVerdict) && !lo.HasKey(node.Annotations, v1alpha1.AnnotationCordoned) {
		return nil
	}
	if err := loop.PatchStatus(ctx, c.Client, node, func() { node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, isVerdict) }); err != nil || faulty {
		return err
	}
	return loop.Patch(ctx, c.Client, node, func() { nodes.Uncordon(node) })
}
