package upgradeprotection

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// need is what a pod needs to outlive an upgrade.
type need int

const (
	needsNothing need = iota
	needsBudget
	// cannotBeProtected is for a pod on a spot node, which AKS does not drain.
	cannotBeProtected
)

func (c *Controller) needOf(ctx context.Context, pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) (need, error) {
	// AKS's drain passes over the pods of DaemonSets and static pods, so no budget would stop it.
	if pod.Spec.NodeName == "" || !podutils.IsActive(pod) || podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) ||
		!podutils.IsDoNotDisruptActive(pod, c.Clock, nil) || optsOut(pod) {
		return needsNothing, nil
	}
	var node corev1.Node
	if err := c.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy); err != nil {
		return needsNothing, client.IgnoreNotFound(err)
	}
	if !slices.ContainsFunc(c.Platforms, func(p *platform.Platform) bool { return lo.HasKey(node.Labels, karpv1.NodeClassLabelKey(p.ClassKind)) }) {
		return needsNothing, nil
	}
	// KAITO's nodes name a NodePool that does not exist.
	var pool karpv1.NodePool
	if name := node.Labels[karpv1.NodePoolLabelKey]; name != "" {
		if err := c.Client.Get(ctx, client.ObjectKey{Name: name}, &pool, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return needsNothing, err
		}
	}
	switch {
	case optsOut(&node), optsOut(&pool):
		return needsNothing, nil
	case node.Labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot:
		return cannotBeProtected, nil
	// The user's own budget already refuses the eviction, and a second budget would only turn that refusal into an error.
	// Where the user's budget may allow the eviction, the error for having two budgets is what protects the pod.
	case slices.ContainsFunc(usersBudgets(pod, budgets), allowsNoEviction):
		return needsNothing, nil
	default:
		return needsBudget, nil
	}
}

func optsOut(obj client.Object) bool {
	return obj.GetAnnotations()[v1alpha1.AnnotationUpgradeProtection] == "false"
}
