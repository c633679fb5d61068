package kaito

import (
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func TestOnlyNodesThatStayDecideTheZoneOfAReplacement(t *testing.T) {
	for _, anotherStays := range []bool{false, true} {
		inBothModes(t, func(t *testing.T, w *testenv.World, newClaim func(string) *karpv1.NodeClaim) {
			class, old := backendfake.Class(), newClaim("old")
			first, err := w.Launcher.Launch(t.Context(), class, old)
			w.Must(err)
			if anotherStays {
				_, err = w.Launcher.Launch(t.Context(), class, newClaim("stays"))
				w.Must(err)
			}
			old.StatusConditions().SetTrue(karpv1.ConditionTypeDisruptionReason)
			w.Must(w.Client.Status().Update(t.Context(), old))
			sellOut(w, first.Zone)
			if m, err := w.Launcher.Launch(t.Context(), class, newClaim("replacement")); (err != nil) != anotherStays {
				t.Errorf("with %s sold out and another node staying there (%t), the replacement got %q: %v", first.Zone, anotherStays, m.Zone, err)
			}
		})
	}
}
