package simulate

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
)

// settle runs rounds until one changes nothing. One is not enough: core counts each new claim against
// a pool's limits at its largest size, quota runs out among the launches, and the planner holds claims back.
func (w *world) settle(ctx context.Context) error {
	// A round that changes something starts a machine for a pod, or binds one.
	for range 2*len(all[*corev1.Pod](w.store)) + 1 {
		if changed, err := w.round(ctx); err != nil || !changed {
			return err
		}
	}
	return errors.New("the plan does not settle: machines keep starting for pods that then do not fit on them")
}

// round is one of the controller's, in which machines join at once and kube-scheduler follows the plan.
func (w *world) round(ctx context.Context) (changed bool, err error) {
	w.catalog.Restore(w.Clock)
	results, err := w.core.Schedule(ctx)
	if err != nil {
		return false, fmt.Errorf("scheduling: %w", err)
	}
	claims := w.split(ctx, results)
	if err := ctx.Err(); err != nil {
		return false, err
	}
	for pod, err := range results.PodErrors {
		w.refused[pod.UID] = err
		delete(w.placed, pod.UID)
	}

	for _, existing := range results.ExistingNodes {
		if len(existing.Pods) == 0 {
			continue
		}
		node := existing.Node
		if node == nil {
			if node, err = w.join(ctx, existing.NodeClaim); err != nil {
				return false, err
			}
		}
		if err := w.place(ctx, existing.Pods, node); err != nil {
			return false, err
		}
		changed = changed || !lo.EveryBy(existing.Pods, podutils.HasDRARequirements)
	}
	for _, planned := range claims {
		claim := planned.ToNodeClaim()
		if cause := w.launch(claim); cause != nil {
			for _, pod := range planned.Pods {
				w.refused[pod.UID] = cause
				delete(w.placed, pod.UID)
			}
			continue
		}
		node, err := w.join(ctx, claim)
		if err == nil {
			err = w.place(ctx, planned.Pods, node)
		}
		if changed = true; err != nil {
			return false, err
		}
	}
	return changed, nil
}

// split returns the claims that the controller would create now.
func (w *world) split(ctx context.Context, results scheduler.Results) []*scheduler.NodeClaim {
	if !w.catalog.Settings.SplitClaims || len(results.NewNodeClaims) == 0 {
		return results.NewNodeClaims
	}
	plan, err := w.planner.Plan(ctx, results)
	if err != nil {
		w.note("some machines were not split into cheaper ones: %s", err)
		plan = planner.Plan{Launch: results.NewNodeClaims}
	}
	if plan.TimedOut {
		w.note("the search for cheaper machines reached its time limit of %s, so the controller may get further, or less far", w.planner.TimeLimit)
	}
	return plan.Launch
}

// launch gives a claim the offering that the launcher would, or returns why there is none.
func (w *world) launch(claim *karpv1.NodeClaim) error {
	claim.UID, claim.CreationTimestamp = w.newUID(), metav1.NewTime(w.Clock.Now())
	claim.Name = string(claim.UID)
	class, err := w.catalog.Class(claim.Spec.NodeClassRef)
	if err != nil {
		return err
	}
	consumer := offerings.ForNodeClaim(claim)
	choice, err := class.Choose(consumer)
	if err != nil {
		return err
	}
	pool, _ := find[*karpv1.NodePool](w.store, "", claim.Labels[karpv1.NodePoolLabelKey])
	if excess := offerings.OverLimit(corev1.ResourceList(pool.Spec.Limits), w.state.NodePoolResourcesFor(pool.Name), choice.Capacity); excess != nil {
		return excess.Cause(choice.Size.Name)
	}
	w.catalog.draw(claim.Spec.NodeClassRef.GroupKind(), choice.Offering.Draws)

	claim.Labels = lo.Assign(claim.Labels, choice.Labels)
	// Nothing need wait for this machine's pods.
	claim.Annotations = lo.OmitByKeys(claim.Annotations, []string{v1alpha1.AnnotationGoesFirst})
	claim.Status = karpv1.NodeClaimStatus{ProviderID: claim.Name, Capacity: choice.Capacity, Allocatable: choice.Allocatable}
	w.state.UpdateNodeClaim(claim)
	w.machines[claim.Name] = &Machine{
		NodePool: claim.Labels[karpv1.NodePoolLabelKey], Size: choice.Size.Name, CapacityType: choice.Offering.CapacityType,
		Zone: lo.Ternary(consumer.Requirements.Get(corev1.LabelTopologyZone).Len() == 1, choice.Offering.Zone, ""),
		CPUs: choice.Size.CPUs, MemoryMiB: choice.Size.MemoryMiB, GPUs: choice.Size.GPU.Count, GPUName: choice.Size.GPU.Name,
		HourlyPrice: choice.Offering.Price, Pods: map[string]int{},
	}
	return nil
}

// join registers a claim's Node. It is never initialized, so that core goes on predicting its DRA devices.
func (w *world) join(ctx context.Context, claim *karpv1.NodeClaim) (*corev1.Node, error) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   claim.Name,
			Labels: lo.Assign(claim.Labels, map[string]string{corev1.LabelHostname: claim.Name, karpv1.NodeRegisteredLabelKey: "true"}),
		},
		Spec:   corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status: corev1.NodeStatus{Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable},
	}
	w.store.put(node)
	return node, w.state.UpdateNode(ctx, node)
}

// place binds pods to a Node. Those with a ResourceClaim stay pending, and are placed anew
// in each round: core keeps their devices from other pods only while it plans for them.
func (w *world) place(ctx context.Context, pods []*corev1.Pod, node *corev1.Node) error {
	for _, pod := range pods {
		w.placed[pod.UID] = node.Name
		if podutils.HasDRARequirements(pod) {
			continue
		}
		// Core's copy may have lost its preferences.
		bound, _ := find[*corev1.Pod](w.store, pod.Namespace, pod.Name)
		bound.Spec.NodeName, bound.Status = node.Name, corev1.PodStatus{Phase: corev1.PodRunning}
		if err := w.state.UpdatePod(ctx, bound); err != nil {
			return fmt.Errorf("binding pod %s: %w", pod.Name, err)
		}
	}
	return nil
}
