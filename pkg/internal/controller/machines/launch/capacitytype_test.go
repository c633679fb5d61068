package launch

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestAClaimOfKAITOsLeavesTheCapacityTypeToItsNode(t *testing.T) {
	meta := metav1.ObjectMeta{Labels: map[string]string{karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand}}
	claim := &karpv1.NodeClaim{ObjectMeta: *meta.DeepCopy()}
	claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "kaito.sh", Kind: "KaitoNodeClass"}
	node := &corev1.Node{ObjectMeta: meta}
	if TakeLabels(claim, node); len(claim.Labels) > 0 || len(node.Labels) != 1 {
		t.Errorf("the claim has the labels %v, and the Node %v", claim.Labels, node.Labels)
	}
}
