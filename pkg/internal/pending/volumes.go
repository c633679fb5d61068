package pending

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"
)

// ReasonVolumeUnusable is the reason of an Obstacle.
const ReasonVolumeUnusable = "VolumeUnusable"

// Obstacle is something that keeps a pod off every new node.
type Obstacle struct {
	Message, Remedy string
}

// VolumeObstacle returns nil unless a volume of the pod's rules out all new nodes in a way that core overlooks.
// A volume that is missing is none, since core reports that itself.
func VolumeObstacle(ctx context.Context, c client.Client, pod *corev1.Pod) (*Obstacle, error) {
	for _, volume := range pod.Spec.Volumes {
		pvc, err := volumeutils.GetPersistentVolumeClaim(ctx, c, pod, volume)
		if err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		if pvc == nil {
			continue
		}
		if obstacle, err := inUse(ctx, c, pod, pvc); obstacle != nil || err != nil {
			return obstacle, err
		}
		if obstacle, err := tiedToNodes(ctx, c, pvc); obstacle != nil || err != nil {
			return obstacle, client.IgnoreNotFound(err)
		}
	}
	return nil, nil
}

func inUse(ctx context.Context, c client.Client, pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) (*Obstacle, error) {
	if !slices.Contains(pvc.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return nil, nil
	}
	var neighbours corev1.PodList
	if err := c.List(ctx, &neighbours, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing pods, %w", err)
	}
	for _, other := range lo.ToSlicePtr(neighbours.Items) {
		if podutils.IsScheduled(other) && podutils.IsActive(other) &&
			slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool { return lo.FromPtr(v.PersistentVolumeClaim).ClaimName == pvc.Name }) {
			return &Obstacle{
				Message: fmt.Sprintf("PersistentVolumeClaim %s is ReadWriteOncePod, and pod %s uses it", pvc.Name, other.Name),
				Remedy:  "end that pod, or give this one a volume of its own",
			}, nil
		}
	}
	return nil, nil
}

func tiedToNodes(ctx context.Context, c client.Client, pvc *corev1.PersistentVolumeClaim) (*Obstacle, error) {
	if pvc.Spec.VolumeName == "" {
		return nil, nil
	}
	var pv corev1.PersistentVolume
	if err := c.Get(ctx, client.ObjectKey{Name: pvc.Spec.VolumeName}, &pv); err != nil {
		return nil, err
	}
	var names []string
	for _, term := range lo.FromPtr(lo.FromPtr(pv.Spec.NodeAffinity).Required).NodeSelectorTerms {
		named, ok := lo.Find(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
			return (r.Key == corev1.LabelHostname || r.Key == "metadata.name") && r.Operator == corev1.NodeSelectorOpIn
		})
		if !ok {
			return nil, nil
		}
		names = append(names, named.Values...)
	}
	if len(names) == 0 {
		return nil, nil
	}
	return &Obstacle{
		Message: fmt.Sprintf("PersistentVolumeClaim %s is bound to a volume that only node %s can use", pvc.Name, strings.Join(names, " or ")),
		Remedy:  "make room on that node or, if it is gone for good, delete the PersistentVolumeClaim",
	}, nil
}
