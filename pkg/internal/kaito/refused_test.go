package kaito

import (
	"testing"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestARefusedClaimOutlivesCoresTimeoutsUntilItsPoolIsEdited(t *testing.T) {
	pool := workspacePool()
	pool.Annotations = map[string]string{karpv1.NodePoolHashAnnotationKey: "1"}
	for _, claim := range []*karpv1.NodeClaim{ownClaim("a"), poolClaim(pool, "b")} {
		claim.StatusConditions().SetFalse(karpv1.ConditionTypeLaunched, reasonImpossibleLabel, "no")
		for i := range claim.Status.Conditions {
			claim.Status.Conditions[i].LastTransitionTime.Time = backendfake.Epoch
		}
		pool := pool.DeepCopy()
		w := testenv.New(t, claim, pool)
		c := &Refused{Env: w.Env}
		pass := func() {
			w.Pass(time.Minute)
			_, err := c.Reconcile(t.Context(), claim)
			w.Must(err)
		}
		for range 20 {
			pass()
			for _, name := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered} {
				if age := w.Time.Since(claim.StatusConditions().Get(name).LastTransitionTime.Time); !w.Exists(claim) || age >= lifecycle.LaunchTimeout {
					t.Fatalf("%s of claim %s is %s old", name, claim.Name, age)
				}
			}
		}
		pool.Annotations[karpv1.NodePoolHashAnnotationKey] = "2"
		w.Must(w.Client.Update(t.Context(), pool))
		pass()
		if stays := w.Exists(claim); stays != (claim.Name == "a") {
			t.Errorf("after the pool's edit, claim %s stays: %t", claim.Name, stays)
		}
	}
}
