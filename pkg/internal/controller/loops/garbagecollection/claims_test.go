package garbagecollection

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestClaims(t *testing.T) {
	node := func() *corev1.Node { return backendfake.Node("a", corev1.ConditionUnknown) }
	for name, tc := range map[string]struct {
		change func(*testenv.World, *karpv1.NodeClaim)
		want   time.Duration
	}{
		"no Node":                {func(*testenv.World, *karpv1.NodeClaim) {}, grace},
		"a Node":                 {func(w *testenv.World, _ *karpv1.NodeClaim) { w.Must(w.Client.Create(t.Context(), node())) }, never},
		"a Node the cache lacks": {func(w *testenv.World, _ *karpv1.NodeClaim) { w.Live = testenv.Client(node()) }, never},
		"not registered yet":     {func(_ *testenv.World, c *karpv1.NodeClaim) { c.Status.Conditions = nil }, never},
		"another provider's":     {func(_ *testenv.World, c *karpv1.NodeClaim) { c.Spec.NodeClassRef.Kind = "Other" }, never},
		"a silent host":          {func(w *testenv.World, _ *karpv1.NodeClaim) { w.Fake.SetState("m-a", backend.Unknown) }, never},
		"a hold":                 {func(w *testenv.World, _ *karpv1.NodeClaim) { w.UserFreeze = "of an incident" }, never},
	} {
		w, claim := testenv.New(t), backendfake.Claim("a")
		w.Live = testenv.Client()
		w.Fake.Put(backendfake.Running("a"))
		claim.Status.ProviderID, claim.Status.NodeName = node().Spec.ProviderID, node().Name
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
		tc.change(w, claim)
		status := claim.Status
		w.Must(w.Client.Create(t.Context(), claim))
		claim.Status = status
		w.Must(w.Client.Status().Update(t.Context(), claim))

		gone := func() bool { return !w.Exists(claim) || claim.DeletionTimestamp != nil }
		if got := collectUntil(t, w, collector(w), never, gone); got != tc.want {
			t.Errorf("%s: deleted after %s, want %s", name, got, tc.want)
		}
	}
}
