package diagnosis

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/podfit"
)

func TestEachFurtherInfiniBandMachineIsWarnedOfOnce(t *testing.T) {
	w := testenv.New(t)
	fabric := backendfake.GPUSize("fabric", 96, 8, 98)
	fabric.InfiniBand = true
	w.Types = offerings.New(backendfake.New(w.Time, fabric, backendfake.Size("small", 2, 0.1)), w.Inventory, w.Time, offerings.Options{})
	class := offerings.Class{Inspection: w.Types.Inspect(backendfake.Class())}
	a, b := podfit.Pool{NodePool: backendfake.Pool("a"), Class: class}, podfit.Pool{NodePool: backendfake.Pool("b"), Class: class}
	c := &Controller{Env: w.Env}
	for _, step := range []struct {
		claim, size string
		pool        podfit.Pool
		replaced    bool
		warnings    int
	}{
		{"replaced", "fabric", a, true, 0},
		{"first", "fabric", a, false, 0},
		{"plain", "small", a, false, 0},
		{"elsewhere", "fabric", b, false, 0},
		{"second", "fabric", a, false, 1},
		{"third", "fabric", a, false, 2},
	} {
		claim := backendfake.ClaimOf(step.pool.NodePool, step.claim)
		claim.Labels[corev1.LabelInstanceTypeStable] = step.size
		w.Must(w.Client.Create(t.Context(), claim))
		if step.replaced {
			claim.StatusConditions().SetTrue(karpv1.ConditionTypeDisruptionReason)
			w.Must(w.Client.Status().Update(t.Context(), claim))
		}
		for range 2 {
			w.Must(c.warnOfInfiniBand(t.Context(), []podfit.Pool{a, b}))
		}
		if len(w.Events) != step.warnings {
			t.Fatalf("after claim %s: got %v, want %d warnings", step.claim, w.Events, step.warnings)
		}
	}
}
