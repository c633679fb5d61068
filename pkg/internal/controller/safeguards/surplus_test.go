package safeguards

import (
	"errors"
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	deprovisioning "sigs.k8s.io/karpenter/pkg/controllers/static/deprovisioning"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestAReplacementIsNoSurplus(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas            int64
		replacing, wantKept bool
	}{
		"a replacement":                       {replicas: 2, replacing: true, wantKept: true},
		"fewer replicas":                      {replicas: 2},
		"fewer replicas during a replacement": {replicas: 1, replacing: true},
	} {
		pool := backendfake.Pool("pool")
		pool.Spec.Replicas = &tc.replicas
		old, fresh := backendfake.ClaimOf(pool, "old"), backendfake.ClaimOf(pool, "new")
		if tc.replacing {
			old.StatusConditions().SetTrue(karpv1.ConditionTypeDisruptionReason)
		}
		w := testenv.New(t, pool, old, fresh, backendfake.ClaimOf(pool, "other"))
		err := Guard(w.Client, w.Clock, platform.Set{w.Platform}).Delete(injection.WithControllerName(t.Context(), new(deprovisioning.Controller).Name()), fresh)
		if errors.Is(err, errNoSurplus) != tc.wantKept || w.Exists(fresh) != tc.wantKept {
			t.Errorf("%s: Delete answered %v", name, err)
		}
	}
}
