package why

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/planning/dra"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
)

// demand is what a pod asks of a new node.
type demand struct {
	pod      *corev1.Pod
	requests corev1.ResourceList
	// alternatives has at least one entry, and a node must meet one.
	alternatives []alternative
	daemons      daemons
}

// alternative is one term of a pod's node affinity, with its selector, and one place for its volumes.
type alternative struct {
	own, volumes scheduling.Requirements
}

func (a alternative) all() scheduling.Requirements {
	return scheduling.NewRequirements(append(a.own.Values(), a.volumes.Values()...)...)
}

// demandOf returns a cause if core ignores the pod for the sake of its volumes.
func (e *Explainer) demandOf(ctx context.Context, pod *corev1.Pod) (demand, *Cause) {
	topology := provisioning.NewVolumeTopology(e.Client)
	var places []scheduling.Requirements
	err := topology.ValidatePersistentVolumeClaims(ctx, pod)
	if err != nil && !apierrors.IsForbidden(err) {
		return demand{}, &Cause{Reason: ReasonVolumeUnusable, Message: err.Error(),
			Remedy: "each PersistentVolumeClaim must exist, and be bound or have a StorageClass with volumeBindingMode: WaitForFirstConsumer"}
	} else if err == nil {
		places, err = topology.GetRequirements(ctx, pod)
	}
	e.doWithout("the pod's volumes", err)
	if err == nil {
		obstacle, err := (&pending.Volumes{Client: e.Client}).Obstacle(ctx, pod)
		if e.doWithout("who else uses the pod's volumes", err); obstacle != nil {
			return demand{}, &Cause{Reason: ReasonVolumeUnusable, Message: obstacle.Message, Remedy: obstacle.Remedy}
		}
	}
	if len(places) == 0 {
		places = []scheduling.Requirements{nil}
	}

	d := demand{pod: pod, requests: resources.RequestsForPods(pod), daemons: e.daemons(ctx)}
	claimsGPU := dra.ClaimsGPU(ctx, e.Client, pod)
	spec := pod.Spec
	pending.TranslatePlatformLabels(&spec)
	for _, own := range pending.Selectors(&spec) {
		if claimsGPU {
			own.Add(dra.Requirement())
		}
		for _, place := range places {
			d.alternatives = append(d.alternatives, alternative{own, place})
		}
	}
	return d, nil
}

// beyondUs names those of the pod's hard constraints that only a run of core's scheduler can judge.
func (d demand) beyondUs() []string {
	var names []string
	if len(lo.FromPtr(lo.FromPtr(d.pod.Spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
		names = append(names, "the pod's affinity")
	}
	if podutils.HasRequiredPodAntiAffinity(d.pod) {
		names = append(names, "the pod's anti-affinity")
	}
	if slices.ContainsFunc(d.pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable != corev1.ScheduleAnyway }) {
		names = append(names, "the pod's topology spread")
	}
	if podutils.HasDRARequirements(d.pod) {
		names = append(names, "the counts and selectors in the pod's ResourceClaims")
	}
	return names
}

// suits reports whether the pod could run on the claim's node, were it alone there.
func (d demand) suits(claim *karpv1.NodeClaim) bool {
	has, room := scheduling.NewLabelRequirements(claim.Labels), claim.Status.Allocatable
	meets := func(r scheduling.Requirements) bool { return has.IsCompatible(r) }
	if len(room) == 0 {
		// It has no size yet.
		has.Add(scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Values()...)
		meets = func(r scheduling.Requirements) bool {
			return has.IsCompatible(r, scheduling.AllowUndefinedWellKnownLabels)
		}
		room = claim.Spec.Resources.Requests
	} else if beside := d.daemons.on(claim.Spec.Taints, meets); beside.portClash(d.pod) == nil {
		room = resources.Subtract(room, beside.requests())
	} else {
		return false
	}
	return len(untolerated(d.pod, claim.Spec.Taints)) == 0 && resources.Fits(d.requests, room) &&
		slices.ContainsFunc(d.alternatives, func(a alternative) bool { return meets(a.all()) })
}

func untolerated(pod *corev1.Pod, taints []corev1.Taint) []corev1.Taint {
	return lo.Filter(taints, func(t corev1.Taint, _ int) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && scheduling.Taints{t}.ToleratesPod(pod) != nil
	})
}
