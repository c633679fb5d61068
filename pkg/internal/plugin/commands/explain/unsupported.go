package explain

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
)

// unsupported returns a cause if core ignores the pod for its selectors. One unsupported term makes core ignore the whole pod.
func (e *explainer) unsupported(ctx context.Context, pod *corev1.Pod) *Cause {
	// The volumes are left out, because unusableVolume checks them. Core's validation then needs no access to the cluster.
	bare := pod.DeepCopy()
	bare.Spec.Volumes = nil
	err := provisioning.NewProvisioner(e.Client, nil, nil, nil, e.Clock, nil, nil).Validate(ctx, bare)
	if err == nil {
		return nil
	}
	c := &Cause{Reason: "UnsupportedSelector", Message: "Karpenter ignores the pod: " + err.Error(), Remedy: "correct or remove that selector"}
	// Core's own messages for the first two cases are long and unclear, so they are replaced.
	const byName = "make room on a node that it allows, or select by a label of your own; to keep pods off a node, cordon or taint it"
	switch {
	case slices.ContainsFunc(pending.Selectors(&pod.Spec), func(r scheduling.Requirements) bool { return r.Has(corev1.LabelHostname) }):
		c.Message, c.Remedy = "Karpenter ignores a pod that selects on "+corev1.LabelHostname+", even with NotIn", byName
	case slices.ContainsFunc(pending.Terms(&pod.Spec), func(t corev1.NodeSelectorTerm) bool { return t.MatchFields != nil }):
		c.Message, c.Remedy = "Karpenter ignores a pod that has matchFields in any term of its node affinity", byName
	case pending.Selectors(&pod.Spec)[0].Get(karpv1.NodePoolLabelKey).Operator() == corev1.NodeSelectorOpDoesNotExist:
		c.Message = "the pod requires a node without the label " + karpv1.NodePoolLabelKey + ", and all of Joiner's have it"
		c.Remedy = "make room on a node that is not Joiner's"
	}
	return c
}

// missingClaim returns a cause if one of the pod's ResourceClaims does not exist. kube-scheduler then skips the pod without saying why.
func (e *explainer) missingClaim(ctx context.Context, pod *corev1.Pod) *Cause {
	for _, r := range pod.Spec.ResourceClaims {
		name := r.ResourceClaimName
		if template := r.ResourceClaimTemplateName; template != nil {
			made, ok := lo.Find(pod.Status.ResourceClaimStatuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == r.Name })
			if !ok {
				return &Cause{Reason: reasonResourceClaimMissing, Message: "no ResourceClaim has been made from the template " + *template,
					Remedy: "check that this ResourceClaimTemplate exists in namespace " + pod.Namespace, Temporary: e.isNew(pod)}
			}
			name = made.ResourceClaimName
		}
		if name == nil {
			continue
		}
		err := e.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: *name}, &resourcev1.ResourceClaim{})
		if apierrors.IsNotFound(err) {
			return &Cause{Reason: reasonResourceClaimMissing, Message: fmt.Sprintf("ResourceClaim %s does not exist", *name),
				Remedy: "create it in namespace " + pod.Namespace + ", or create the pod anew"}
		}
		e.warnOmitted("the pod's ResourceClaims", err)
	}
	return nil
}
