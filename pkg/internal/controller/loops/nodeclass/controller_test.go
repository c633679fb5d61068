package nodeclass

import (
	"testing"

	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestDRAConditionIsOnlyOnClassesThatUseIt(t *testing.T) {
	c, class := &Controller{Env: testenv.New(t).Env}, backendfake.Class()
	ctx := options.ToContext(t.Context(), &options.Options{IgnoreDRARequests: true})
	c.report(ctx, class, backend.Inspection{Sizes: []backend.Size{{Devices: make([]backend.Device, 1)}}})
	if got := class.StatusConditions().Get(v1alpha1.ConditionDRAAvailable); !got.IsFalse() {
		t.Errorf("without the API: got %+v, want False", got)
	}
	c.report(ctx, class, backend.Inspection{Sizes: []backend.Size{{}}})
	if got := class.StatusConditions().Get(v1alpha1.ConditionDRAAvailable); got != nil {
		t.Errorf("without devices: got %+v, want none", got)
	}
}
