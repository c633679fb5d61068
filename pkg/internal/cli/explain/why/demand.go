package why

import (
	"context"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/dra"
)

// demand is what a pod asks of a new node.
type demand struct {
	pod      *corev1.Pod
	requests corev1.ResourceList
	// alternatives has at least one entry, and a node must meet one.
	alternatives []alternative
	daemons      []daemon
}

// alternative is one term of a pod's node affinity, with its selector, and one place for its volumes.
type alternative struct {
	own, volumes scheduling.Requirements
}

func (a alternative) all() scheduling.Requirements {
	return scheduling.NewRequirements(append(a.own.Values(), a.volumes.Values()...)...)
}

// daemon is a DaemonSet's pod, which takes room on the new nodes that suit it.
type daemon struct {
	pod      *corev1.Pod
	affinity nodeaffinity.RequiredNodeAffinity
	requests corev1.ResourceList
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
	if len(places) == 0 {
		places = []scheduling.Requirements{nil}
	}

	d := demand{pod: pod, requests: resources.RequestsForPods(pod)}
	claimsGPU := dra.ClaimsGPU(ctx, e.Client, pod)
	for _, term := range terms(pod) {
		own := scheduling.NewLabelRequirements(pod.Spec.NodeSelector)
		own.Add(scheduling.NewNodeSelectorRequirements(slices.Concat(term.MatchExpressions, term.MatchFields)...).Values()...)
		if claimsGPU {
			own.Add(dra.Requirement())
		}
		for _, place := range places {
			d.alternatives = append(d.alternatives, alternative{own, place})
		}
	}

	var sets appsv1.DaemonSetList
	e.doWithout("the room that DaemonSets take", e.Client.List(ctx, &sets))
	for i := range sets.Items {
		p := daemonset.PodForDaemonSet(&sets.Items[i])
		d.daemons = append(d.daemons, daemon{p, nodeaffinity.GetRequiredNodeAffinity(p), resources.RequestsForPods(p)})
	}
	return d, nil
}

// terms returns one empty term for a pod that has none. Preferences do not count: core drops those that it cannot meet.
func terms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	required := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil || len(required.NodeSelectorTerms) == 0 {
		return []corev1.NodeSelectorTerm{{}}
	}
	return required.NodeSelectorTerms
}

// beyondUs reports whether the pod has constraints that only a run of core's scheduler can judge.
func (d demand) beyondUs() bool {
	affinity := lo.FromPtr(d.pod.Spec.Affinity)
	return affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil ||
		len(d.pod.Spec.TopologySpreadConstraints) > 0 || podutils.HasDRARequirements(d.pod)
}

// suits reports whether the pod could run on the claim's node, were it alone there.
func (d demand) suits(claim *karpv1.NodeClaim) bool {
	has, room, sizeless := scheduling.NewLabelRequirements(claim.Labels), claim.Status.Allocatable, false
	if len(room) == 0 {
		has.Add(scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Values()...)
		room, sizeless = claim.Spec.Resources.Requests, true
	}
	return len(untolerated(d.pod, claim.Spec.Taints)) == 0 && resources.Fits(d.requests, room) &&
		slices.ContainsFunc(d.alternatives, func(a alternative) bool {
			return has.IsCompatible(a.all()) || sizeless && has.IsCompatible(a.all(), scheduling.AllowUndefinedWellKnownLabels)
		})
}

// overhead is what DaemonSets take of a node with these labels and taints.
func (d demand) overhead(labels map[string]string, taints []corev1.Taint) corev1.ResourceList {
	node, total := &corev1.Node{}, corev1.ResourceList{}
	node.Labels = labels
	for _, daemon := range d.daemons {
		// A selector that cannot be parsed matches no node.
		if matches, _ := daemon.affinity.Match(node); matches && len(untolerated(daemon.pod, taints)) == 0 {
			total = resources.MergeInto(total, daemon.requests)
		}
	}
	return total
}

func untolerated(pod *corev1.Pod, taints []corev1.Taint) []corev1.Taint {
	return lo.Filter(taints, func(t corev1.Taint, _ int) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && scheduling.Taints{t}.ToleratesPod(pod) != nil
	})
}
