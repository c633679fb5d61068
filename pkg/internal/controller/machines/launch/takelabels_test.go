package launch_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	_ "github.com/joiner-dev/joiner/pkg/internal/backend/aks" // It makes its labels well known.
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/akslabels"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
)

func TestAWrongPredictionNeitherStopsRegistrationNorDrifts(t *testing.T) {
	claim, node := &karpv1.NodeClaim{}, &corev1.Node{}
	claim.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		{Key: akslabels.StorageTier, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"Standard_LRS"}},
		{Key: akslabels.Dataplane, Operator: corev1.NodeSelectorOpIn, Values: []string{"cilium"}},
	}
	claim.Labels = map[string]string{"team": "ml", akslabels.OSSKU: "Ubuntu", akslabels.LocalDNS: "disabled", akslabels.Dataplane: "cilium"}
	node.Labels = map[string]string{akslabels.OSSKU: "AzureLinux", akslabels.StorageTier: "Standard_LRS", akslabels.NetworkName: "aks-vnet-1"}
	launch.TakeLabels(claim, node)
	want := map[string]string{"team": "ml", akslabels.OSSKU: "AzureLinux", akslabels.Dataplane: "cilium", akslabels.NetworkName: "aks-vnet-1"}
	if diff := cmp.Diff(want, claim.Labels); diff != "" {
		t.Error(diff)
	}
}
