package chaos

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// workspace names KAITO's one Workspace, and the Deployment that runs on its nodes.
const workspace = "chat"

// playKAITO does what KAITO's controller does: it keeps one claim for each pod of its Workspace. It ignores
// errors, because it runs again after the next snapshot.
func (r *run) playKAITO(claims []karpv1.NodeClaim, pods []Pod) {
	ctx, cancel := context.WithTimeout(r.t.Context(), readTimeout)
	defer cancel()
	claims = slices.DeleteFunc(slices.Clone(claims), func(c karpv1.NodeClaim) bool {
		return c.Labels[karpv1.NodePoolLabelKey] != kaitoPool || c.DeletionTimestamp != nil
	})
	pods = slices.DeleteFunc(slices.Clone(pods), func(p Pod) bool { return p.Workload != workspace || p.Deleting })
	switch {
	case len(claims) < len(pods):
		r.kaitoClaims++
		_ = r.sb.Client.Create(ctx, kaitoClaim(fmt.Sprintf("%s%09x", kaitoPrefix, r.kaitoClaims)))
	case len(claims) > len(pods):
		idle := slices.IndexFunc(claims, func(c karpv1.NodeClaim) bool {
			return !slices.ContainsFunc(pods, func(p Pod) bool { return p.Node != "" && p.Node == c.Status.NodeName })
		})
		_ = r.sb.Client.Delete(ctx, &claims[max(idle, 0)])
	}
}

// kaitoClaim has the shape that KAITO v0.12.0 gives its claims. Neither its NodePool nor its class exists.
func kaitoClaim(name string) *karpv1.NodeClaim {
	in := func(key, value string) karpv1.NodeSelectorRequirementWithMinValues {
		return karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	}
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				karpv1.NodePoolLabelKey: kaitoPool, "kaito.sh/workspace": workspace, "kaito.sh/workspacenamespace": corev1.NamespaceDefault, "apps": workspace,
			},
			Annotations: map[string]string{karpv1.DoNotDisruptAnnotationKey: "true", "kaito.sh/node-image-family": "ubuntu"},
		},
		Spec: karpv1.NodeClaimSpec{
			ExpireAfter:  karpv1.MustParseNillableDuration("Never"),
			NodeClassRef: &karpv1.NodeClassReference{Group: "kaito.sh", Kind: "KaitoNodeClass", Name: "default"},
			Taints:       []corev1.Taint{{Key: "sku", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}},
			Resources:    karpv1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("120Gi")}},
			Requirements: []karpv1.NodeSelectorRequirementWithMinValues{
				in(karpv1.NodePoolLabelKey, kaitoPool), in(corev1.LabelInstanceTypeStable, kaitoGPU),
				in(corev1.LabelOSStable, "linux"), in("karpenter.azure.com/sku-name", kaitoGPU),
			},
		},
	}
}
