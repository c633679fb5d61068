package planner

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"
)

// podGroup stands for pods that no scheduler tells apart.
type podGroup struct {
	sample *corev1.Pod
	// requests includes the pod's seats.
	requests corev1.ResourceList
	need     amounts
	// volumes are the alternative places that the pod's volumes allow.
	volumes []scheduling.Requirements
	// bonded pods may have to share a node with others, which they would strand by landing on a small one.
	// Pods under a rule that seats cannot express count too, since their placement is as hard to foresee.
	bonded bool
	// patient pods can wait for others to be bound, and will be bound once there is room.
	patient bool
}

// podGroups sorts the pods of a round into kinds.
type podGroups struct {
	kinds     map[types.UID]*podGroup
	resources []corev1.ResourceName
	// bonded are the kinds that no part may attract.
	bonded []*podGroup
	// seats are made-up resources for pods that keep each other off a node, with the number that a node has.
	seats corev1.ResourceList
	// topologyKeys are the labels by whose values the pods attract, repel or spread.
	topologyKeys sets.Set[string]
}

func (p *Planner) groupPods(ctx context.Context, pods []*corev1.Pod) (*podGroups, error) {
	c := &podGroups{kinds: map[types.UID]*podGroup{}, topologyKeys: sets.New(corev1.LabelTopologyZone)}
	antiAffinitySlots := newAntiAffinitySlots(pods)
	c.seats = antiAffinitySlots.seats
	disks, users := map[types.UID][]*corev1.PersistentVolumeClaim{}, map[types.NamespacedName]int{}
	for _, pod := range pods {
		c.topologyKeys.Insert(topologyKeys(pod)...)
		for _, volume := range pod.Spec.Volumes {
			disk, err := volumeutils.GetPersistentVolumeClaim(ctx, p.Client, pod, volume)
			if err != nil {
				return nil, fmt.Errorf("reading a volume of pod %s, %w", pod.Name, err)
			} else if disk != nil {
				disks[pod.UID] = append(disks[pod.UID], disk)
				users[types.NamespacedName{Namespace: disk.Namespace, Name: disk.Name}]++
			}
		}
	}
	c.topologyKeys.Delete(corev1.LabelHostname)
	tiesToNode := func(disk *corev1.PersistentVolumeClaim) bool {
		return users[types.NamespacedName{Namespace: disk.Namespace, Name: disk.Name}] > 1 &&
			!lo.Some(disk.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany, corev1.ReadOnlyMany})
	}

	byKey, names := map[string]*podGroup{}, sets.New[corev1.ResourceName]()
	for _, pod := range pods {
		volumes, err := scheduler.NewVolumeTopology(p.Client).GetRequirements(ctx, pod)
		if err != nil {
			return nil, fmt.Errorf("reading the volumes of pod %s, %w", pod.Name, err)
		}
		k := &podGroup{
			sample: pod, volumes: volumes, patient: p.isPatient(pod),
			requests: lo.Assign(resources.RequestsForPods(pod), antiAffinitySlots.taken[pod.UID]),
			bonded:   seeksCompany(pod) || antiAffinitySlots.uneven.Has(pod.UID) || len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(disks[pod.UID], tiesToNode),
		}
		key, err := k.key(disks[pod.UID])
		if err != nil {
			return nil, err
		}
		if byKey[key] == nil {
			byKey[key] = k
			names.Insert(lo.Keys(k.requests)...)
		}
		c.kinds[pod.UID] = byKey[key]
	}
	c.resources = sets.List(names)
	for _, k := range byKey {
		k.need = c.amounts(k.requests)
	}
	c.bonded = lo.Filter(lo.Values(byKey), func(k *podGroup, _ int) bool { return k.bonded })
	return c, nil
}

func (k *podGroup) key(disks []*corev1.PersistentVolumeClaim) (string, error) {
	spec := k.sample.Spec
	key, err := json.Marshal([]any{
		k.requests, k.bonded, k.patient, spec.NodeSelector, spec.Affinity, spec.Tolerations, spec.TopologySpreadConstraints,
		lo.Map(k.volumes, func(r scheduling.Requirements, _ int) map[string]karpv1.NodeSelectorRequirementWithMinValues {
			return lo.MapValues(r, func(r *scheduling.Requirement, _ string) karpv1.NodeSelectorRequirementWithMinValues {
				return r.NodeSelectorRequirement()
			})
		}),
		lo.Map(disks, func(disk *corev1.PersistentVolumeClaim, _ int) *string { return disk.Spec.StorageClassName }),
	})
	return string(key), err
}

func (c *podGroups) amounts(list corev1.ResourceList) amounts {
	return lo.Map(c.resources, func(name corev1.ResourceName, _ int) int64 {
		quantity := list[name]
		return quantity.MilliValue()
	})
}

// sort returns the kinds among some pods, and how many there are of each.
func (c *podGroups) sort(pods []*corev1.Pod) ([]*podGroup, counts) {
	all := lo.Map(pods, func(pod *corev1.Pod, _ int) *podGroup { return c.kinds[pod.UID] })
	kinds, tally := lo.Uniq(all), lo.CountValues(all)
	return kinds, lo.Map(kinds, func(k *podGroup, _ int) int { return tally[k] })
}

// isPatient is false for a pod whose node is going, for a capacity buffer's, which is never bound,
// and for one whose binding may itself wait for other pods.
func (p *Planner) isPatient(pod *corev1.Pod) bool {
	since := pod.CreationTimestamp
	if scheduled, ok := lo.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled }); ok {
		since = lo.CoalesceOrEmpty(scheduled.LastTransitionTime, since)
	}
	affinity := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAffinity)
	return p.Wait > 0 && p.Clock.Since(since.Time) < p.Wait && pod.Spec.NodeName == "" && !provisioning.IsVirtualPod(pod) &&
		(pod.Spec.SchedulerName == "" || pod.Spec.SchedulerName == corev1.DefaultSchedulerName) &&
		len(affinity.RequiredDuringSchedulingIgnoredDuringExecution) == 0 &&
		!slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.DoNotSchedule
		})
}

func affinityTerms(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) []corev1.PodAffinityTerm {
	return append(lo.Map(preferred, func(t corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm { return t.PodAffinityTerm }), required...)
}

func attractions(pod *corev1.Pod) []corev1.PodAffinityTerm {
	a := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAffinity)
	return affinityTerms(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
}

func seeksCompany(pod *corev1.Pod) bool {
	return slices.ContainsFunc(attractions(pod), func(t corev1.PodAffinityTerm) bool { return t.TopologyKey == corev1.LabelHostname })
}

// couldScatter reports whether a claim leaves open the domain in which the kind must meet other pods.
// Core can leave several, and each part would pick its own.
func (k *podGroup) couldScatter(claim scheduling.Requirements) bool {
	required := lo.FromPtr(lo.FromPtr(k.sample.Spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(required, func(t corev1.PodAffinityTerm) bool { return claim.Get(t.TopologyKey).Len() != 1 })
}

func topologyKeys(pod *corev1.Pod) []string {
	anti := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity)
	terms := append(attractions(pod), affinityTerms(anti.RequiredDuringSchedulingIgnoredDuringExecution, anti.PreferredDuringSchedulingIgnoredDuringExecution)...)
	return append(
		lo.Map(terms, func(t corev1.PodAffinityTerm, _ int) string { return t.TopologyKey }),
		lo.Map(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint, _ int) string { return c.TopologyKey })...)
}
