package speedups

import (
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestOnlyARegisteredNodeWithoutItsClassLabelIsHydrated(t *testing.T) {
	class := backendfake.Claim("a").Spec.NodeClassRef
	for name, tc := range map[string]struct {
		label, nodeID, claimID string
		taints                 []corev1.Taint
		want                   bool
	}{
		"no label":          {nodeID: "id", claimID: "id", want: true},
		"a wrong label":     {nodeID: "id", claimID: "id", label: "other", want: true},
		"some taint":        {nodeID: "id", claimID: "id", taints: []corev1.Taint{backendfake.SpotTaint}, want: true},
		"the label":         {nodeID: "id", claimID: "id", label: class.Name},
		"not registered":    {nodeID: "id", claimID: "id", taints: []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}},
		"no claim":          {nodeID: "id", claimID: "other"},
		"neither has an ID": {},
	} {
		claim, node := backendfake.Claim("a"), backendfake.Node("a", corev1.ConditionTrue)
		claim.Status.ProviderID, node.Spec.ProviderID, node.Spec.Taints = tc.claimID, tc.nodeID, tc.taints
		node.Labels = lo.OmitByValues(map[string]string{karpv1.NodeClassLabelKey(class.GroupKind()): tc.label}, []string{""})
		got := unlabelledNodes(t.Context(), testenv.Client(claim, node), tc.nodeID)
		if (len(got) == 1 && got[0].Name == node.Name) != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
