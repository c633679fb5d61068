package platform_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

func TestAnOrphanWhoseTagsWereReplacedCountsAgainstItsNodePool(t *testing.T) {
	for label, full := range map[string]bool{"pool": true, "another": false} {
		pool, node, m := backendfake.Pool("pool"), backendfake.Node("a", corev1.ConditionTrue), backendfake.Running("a")
		pool.Spec.Limits, node.Labels[karpv1.NodePoolLabelKey], m.Owner.Name = karpv1.Limits(backendfake.Resources("cpu", "2")), label, ""
		w := testenv.New(t, pool, node)
		w.EnforceLimits(t.Context(), w.Client)
		w.Fake.Put(m)
		w.Pass(0)
		if _, err := w.Types.Reserve(backendfake.Class(), offerings.ForNodeClaim(backendfake.ClaimOf(pool, "b")), "m-b"); (err != nil) != full {
			t.Errorf("with a node of %s: got %v", label, err)
		}
	}
}
