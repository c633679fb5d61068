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

// podGroup stands for pods that are interchangeable for scheduling: same requests, constraints and volume topology.
type podGroup struct {
	sample *corev1.Pod
	// requests includes the pod's anti-affinity slots, and need is the same as a vector.
	requests corev1.ResourceList
	need     amounts
	// volumes has the alternative sets of node requirements that the pod's volumes allow.
	volumes []scheduling.Requirements
	// tiedToOthers is set if the pods may have to share a node with other pods, which would find no room if that node were small. It is also set for pods
	// with a ResourceClaim or a one-sided anti-affinity rule, because their placement is just as hard to predict.
	tiedToOthers bool
	// canWait is set if the pods may stay pending while others are bound first, and will be bound as soon as there is room.
	canWait bool
}

// podGroups sorts the pods of one round into groups.
type podGroups struct {
	byPod     map[types.UID]*podGroup
	resources []corev1.ResourceName
	// tied lists the groups that are tiedToOthers. No split may launch a machine on which their pods could land.
	tied []*podGroup
	// slots has the anti-affinity slots of one node.
	slots corev1.ResourceList
	// topologyKeys has the zone label, and every label but the host name that the pods' affinities and spread constraints use.
	topologyKeys sets.Set[string]
}

func (p *Planner) groupPods(ctx context.Context, pods []*corev1.Pod) (*podGroups, error) {
	c := &podGroups{byPod: map[types.UID]*podGroup{}, topologyKeys: sets.New(corev1.LabelTopologyZone)}
	slots := newAntiAffinitySlots(pods)
	c.slots = slots.slots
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
		g := &podGroup{
			sample: pod, volumes: volumes, canWait: p.canWait(pod),
			requests:     lo.Assign(resources.RequestsForPods(pod), slots.needs[pod.UID]),
			tiedToOthers: wantsSameNode(pod) || slots.oneSided.Has(pod.UID) || len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(disks[pod.UID], tiesToNode),
		}
		key, err := g.key(disks[pod.UID])
		if err != nil {
			return nil, err
		}
		if byKey[key] == nil {
			byKey[key] = g
			names.Insert(lo.Keys(g.requests)...)
		}
		c.byPod[pod.UID] = byKey[key]
	}
	c.resources = sets.List(names)
	for _, g := range byKey {
		g.need = c.amounts(g.requests)
	}
	c.tied = lo.Filter(lo.Values(byKey), func(g *podGroup, _ int) bool { return g.tiedToOthers })
	return c, nil
}

func (g *podGroup) key(disks []*corev1.PersistentVolumeClaim) (string, error) {
	spec := g.sample.Spec
	key, err := json.Marshal([]any{
		g.requests, g.tiedToOthers, g.canWait, spec.NodeSelector, spec.Affinity, spec.Tolerations, spec.TopologySpreadConstraints,
		lo.Map(g.volumes, func(r scheduling.Requirements, _ int) map[string]karpv1.NodeSelectorRequirementWithMinValues {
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

// countByGroup returns the groups that the pods belong to, and how many of the pods are in each.
func (c *podGroups) countByGroup(pods []*corev1.Pod) ([]*podGroup, counts) {
	all := lo.Map(pods, func(pod *corev1.Pod, _ int) *podGroup { return c.byPod[pod.UID] })
	groups, tally := lo.Uniq(all), lo.CountValues(all)
	return groups, lo.Map(groups, func(g *podGroup, _ int) int { return tally[g] })
}

// canWait reports whether a pod's claim may be deferred. It is false if the pod has already been pending for Options.Wait, is on a node that is being
// removed, is a CapacityBuffer's virtual pod, or has a scheduler or constraint that may make it wait for other pods.
func (p *Planner) canWait(pod *corev1.Pod) bool {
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

func podAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	a := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAffinity)
	return affinityTerms(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
}

func wantsSameNode(pod *corev1.Pod) bool {
	return slices.ContainsFunc(podAffinityTerms(pod), func(t corev1.PodAffinityTerm) bool { return t.TopologyKey == corev1.LabelHostname })
}

// couldScatter reports whether the group has a required pod affinity for which the claim allows several domains,
// such as zones. Each claim of a split would then choose its own domain, and the pods might not end up together.
func (g *podGroup) couldScatter(claim scheduling.Requirements) bool {
	required := lo.FromPtr(lo.FromPtr(g.sample.Spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(required, func(t corev1.PodAffinityTerm) bool { return claim.Get(t.TopologyKey).Len() != 1 })
}

func topologyKeys(pod *corev1.Pod) []string {
	anti := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity)
	terms := append(podAffinityTerms(pod), affinityTerms(anti.RequiredDuringSchedulingIgnoredDuringExecution, anti.PreferredDuringSchedulingIgnoredDuringExecution)...)
	return append(
		lo.Map(terms, func(t corev1.PodAffinityTerm, _ int) string { return t.TopologyKey }),
		lo.Map(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint, _ int) string { return c.TopologyKey })...)
}
