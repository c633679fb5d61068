package launch_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
)

func TestAWrongPredictionNeitherStopsRegistrationNorDrifts(t *testing.T) {
	const aks = "kubernetes.azure.com/"
	claim, node := &karpv1.NodeClaim{}, &corev1.Node{}
	claim.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		{Key: aks + "storagetier", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"Standard_LRS"}},
		{Key: aks + "ebpf-dataplane", Operator: corev1.NodeSelectorOpIn, Values: []string{"cilium"}},
		{Key: aks + "network-name", Operator: corev1.NodeSelectorOpExists},
	}
	claim.Labels = map[string]string{"team": "ml", aks + "os-sku": "Ubuntu", aks + "localdns-state": "disabled", aks + "ebpf-dataplane": "cilium"}
	node.Labels = map[string]string{aks + "os-sku": "AzureLinux", aks + "storagetier": "Standard_LRS", aks + "network-name": "aks-vnet-1", aks + "network-subnet": "unasked"}
	launch.TakeLabels(claim, node)
	want := map[string]string{"team": "ml", aks + "os-sku": "AzureLinux", aks + "ebpf-dataplane": "cilium", aks + "network-name": "aks-vnet-1"}
	if diff := cmp.Diff(want, claim.Labels); diff != "" {
		t.Error(diff)
	}
}
