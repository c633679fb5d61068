package initialization

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestALostInitializedLabelComesBack(t *testing.T) {
	for name, tc := range map[string]struct {
		conditions []string
		want       string
	}{
		"initialized": {[]string{karpv1.ConditionTypeInitialized}, "true"},
		"not yet":     {nil, ""},
		"rebooting":   {[]string{karpv1.ConditionTypeInitialized, karpv1.ConditionTypeRebooting}, ""},
	} {
		node, claim := backendfake.Node("a", corev1.ConditionTrue), backendfake.Claim("a")
		claim.Status.ProviderID = node.Spec.ProviderID
		for _, condition := range append(tc.conditions, karpv1.ConditionTypeRegistered) {
			claim.StatusConditions().SetTrue(condition)
		}
		w := testenv.New(t, node, claim)
		_, err := (&Controller{Env: w.Env, Timeout: time.Minute}).Reconcile(t.Context(), claim)
		w.Must(err)
		w.Exists(node)
		if got := node.Labels[karpv1.NodeInitializedLabelKey]; got != tc.want {
			t.Errorf("%s: the label is %q, want %q", name, got, tc.want)
		}
	}
}
