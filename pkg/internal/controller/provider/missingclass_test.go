package provider

import (
	"testing"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/safeguards"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestAPoolWithoutItsClassListsItsMachinesAndDriftsNone(t *testing.T) {
	w, claim := running(t)
	pool := backendfake.Pool("pool")
	w.Exists(pool)
	w.Exists(claim)
	pool.Spec.Template.Spec.NodeClassRef.Name = "next"
	pool.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: "new", karpv1.NodePoolHashVersionAnnotationKey: "v"}
	claim.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: "old", karpv1.NodePoolHashVersionAnnotationKey: "v"}
	w.Must(w.Client.Update(t.Context(), pool))
	w.Must(w.Client.Update(t.Context(), claim))
	w.Pass(2 * time.Hour)
	drifted := func() bool {
		_, err := coredisruption.NewController(w.Clock, safeguards.Guard(w.Client, w.Clock, platform.Set{w.Platform}), provider(w)).Reconcile(t.Context(), claim)
		w.Must(err)
		return w.Exists(claim) && claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted)
	}
	if its, err := provider(w).GetInstanceTypes(t.Context(), pool); err != nil || len(its) != 1 || len(its[0].Offerings.Available()) > 0 {
		t.Errorf("got %v and %v", its, err)
	}
	if drifted() {
		t.Error("drifted while the class is missing")
	}
	next := backendfake.Class()
	next.Name = "next"
	if w.Must(w.Client.Create(t.Context(), next)); !drifted() {
		t.Error("not drifted once the class is there")
	}
}
