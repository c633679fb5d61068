package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
)

// schedulerPatience is longer than a scheduler that runs takes to look at a pod.
const schedulerPatience = time.Minute

// Pod says why a pod is pending.
func (e *Explainer) Pod(ctx context.Context, pod *corev1.Pod) (Report, error) {
	var r Report
	var err error
	switch {
	case podutils.IsTerminal(pod):
		r = Report{Verdict: OK, Summary: "has ended, and needs no node"}
	case podutils.IsTerminating(pod):
		r = Report{Verdict: OK, Summary: "is being deleted, and needs no node"}
	case podutils.IsScheduled(pod) && !podutils.IsPending(pod):
		r = Report{Verdict: OK, Summary: "runs on node " + pod.Spec.NodeName}
	case podutils.IsScheduled(pod):
		causes := []Cause{notStarted(pod)}
		r = Report{Verdict: verdictOf(causes), Summary: "has node " + pod.Spec.NodeName + ", and has not started", Causes: causes}
	case len(pod.Spec.SchedulingGates) > 0 || !podutils.IsProvisionable(pod):
		causes := []Cause{e.notProvisionable(pod)}
		r = Report{Verdict: verdictOf(causes), Summary: "is pending, and does not ask for a new node", Causes: causes}
	default:
		r, err = e.unschedulable(ctx, pod)
	}
	return e.finish("Pod", pod, r), err
}

func notStarted(pod *corev1.Pod) Cause {
	c := Cause{Reason: ReasonNotStarted, Message: "the kubelet is starting its containers", Passing: true,
		Remedy: "kubectl describe the pod; the autoscaler has done its part"}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := s.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			c.Message, c.Passing = strings.TrimSuffix(fmt.Sprintf("container %s is in %s: %s", s.Name, w.Reason, w.Message), ": "), false
			break
		}
	}
	return c
}

func (e *Explainer) notProvisionable(pod *corev1.Pod) Cause {
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		gates := lo.Map(pod.Spec.SchedulingGates, func(g corev1.PodSchedulingGate, _ int) string { return g.Name })
		return Cause{Reason: ReasonSchedulingGated, Message: "it has the scheduling gates " + strings.Join(gates, ", "), Passing: true,
			Remedy: "ask the controller that set them, such as Kueue, why it has not admitted the pod"}
	case podutils.IsOwnedByDaemonSet(pod):
		return Cause{Reason: ReasonDaemonSetPod, Message: "a DaemonSet's pod belongs to one node, so none is launched for it",
			Remedy: "give the DaemonSet a higher priority, or smaller requests"}
	case podutils.IsPreempting(pod):
		return Cause{Reason: ReasonPreempting, Message: "the scheduler is making room for it on node " + pod.Status.NominatedNodeName, Passing: true}
	}
	scheduler := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
	return Cause{
		Reason:  ReasonAwaitingScheduler,
		Message: fmt.Sprintf("%s has not marked it Unschedulable, and only such pods get a new node", scheduler),
		Remedy:  fmt.Sprintf("if this lasts, check that %s runs", scheduler),
		Passing: e.Clock.Since(pod.CreationTimestamp.Time) < schedulerPatience,
	}
}

// unschedulable explains a pod that core should find a node for.
func (e *Explainer) unschedulable(ctx context.Context, pod *corev1.Pod) (Report, error) {
	pools, err := plugin.ListNodePools(ctx, e.Client)
	if err != nil {
		return Report{}, err
	}
	d, unusable := e.demandOf(ctx, pod)
	if unusable != nil {
		return Report{Verdict: NeedsAction, Summary: "is pending, and gets no node because of a volume", Causes: []Cause{*unusable}}, nil
	}
	h := e.history(ctx, pod)
	coming := e.coming(ctx, d)
	if event, ok := h.latest(events.Nominated, ""); ok {
		if claim, ok := lo.Find(coming, func(c *karpv1.NodeClaim) bool { return nominates(event, c) }); ok {
			causes := e.awaited(ctx, claim)
			return Report{Verdict: verdictOf(causes), Summary: "is pending, and waits for NodeClaim " + claim.Name, Causes: causes}, nil
		}
	}

	best, causes := e.tryPools(d, pools)
	if best.stage == canLaunch {
		// What keeps the other pools from the pod is then beside the point.
		causes = best.causes
	}
	r := Report{Verdict: verdictOf(best.causes), Summary: "is pending, and no NodePool can launch a node for it", Causes: causes}
	if best.stage == passing {
		r.Verdict, r.Summary = Waiting, r.Summary+" at present"
	}
	held, isHeld := h.latest(ReasonWaitingForSmallerNodes, "")
	refusal, isRefused := h.latest(events.FailedScheduling, "Failed to schedule pod")
	switch {
	case best.stage == unknown:
		r.Summary = "is pending, and what its NodePools can launch is not known"
	case best.stage == canLaunch && isHeld:
		r.Summary, r.Causes = "is pending, and its node is held back", []Cause{{Reason: held.Reason, Message: e.quote(held), Passing: true}}
	case best.stage == canLaunch && isRefused && (d.beyondUs() || best.hasMinValues):
		r.Verdict, r.Summary = NeedsAction, "is pending, though a size suits it"
		r.Causes = []Cause{{Reason: ReasonFailedScheduling, Message: e.quote(refusal),
			Remedy: "check its pod affinity, topology spread and ResourceClaims, and the NodePool's minValues"}}
	case len(coming) > 0:
		// Core limits the rate of nominations, so a pod without one may have a claim all the same.
		awaited := e.awaited(ctx, coming[0])
		r.Verdict, r.Summary = verdictOf(awaited), fmt.Sprintf("is pending, and fits NodeClaim %s unless other pods fill it", coming[0].Name)
		r.Causes = slices.Concat(awaited, r.Causes)
	case best.stage == canLaunch:
		r.Summary = "is pending, and a node can be launched for it"
	}
	return r, nil
}

// nominates reads core's "Pod should schedule on: nodeclaim/A, node/B".
func nominates(event corev1.Event, claim *karpv1.NodeClaim) bool {
	words := strings.Fields(strings.ReplaceAll(event.Message, ",", " "))
	return slices.Contains(words, "nodeclaim/"+claim.Name) || slices.Contains(words, "node/"+claim.Status.NodeName)
}

// coming returns the claims whose nodes are not up yet, and will suit the pod.
func (e *Explainer) coming(ctx context.Context, d demand) []*karpv1.NodeClaim {
	var claims karpv1.NodeClaimList
	e.doWithout("launches under way", e.Client.List(ctx, &claims))
	return lo.Filter(lo.ToSlicePtr(claims.Items), func(claim *karpv1.NodeClaim, _ int) bool {
		return claim.DeletionTimestamp.IsZero() && failure(claim) == nil &&
			!condition(claim, karpv1.ConditionTypeInitialized).IsTrue() && d.suits(claim)
	})
}

// awaited says what a pod's claim is waiting for.
func (e *Explainer) awaited(ctx context.Context, claim *karpv1.NodeClaim) []Cause {
	node, err := e.nodeOf(ctx, claim)
	e.doWithout("the claim's Node", err)
	causes := e.starting(ctx, claim, node)
	for i := range causes {
		causes[i].NodeClaim = claim.Name
	}
	return causes
}
