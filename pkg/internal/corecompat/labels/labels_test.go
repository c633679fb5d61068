package labels_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/labels"
)

func selecting(key, value string) scheduling.Requirements {
	return scheduling.NewLabelRequirements(map[string]string{key: value})
}

// selectable is core's answer to whether a pod may select the key on a NodePool that does not name it.
func selectable(key string) bool {
	return scheduling.NewRequirements().IsCompatible(selecting(key, "x"), scheduling.AllowUndefinedWellKnownLabels)
}

func TestCoreObeysItsLabelTables(t *testing.T) {
	const rack, pool, reservation = "example.com/rack", "example.com/pool", "example.com/reservation"
	taint := corev1.Taint{Key: "example.com/starting", Value: "true", Effect: corev1.TaintEffectNoSchedule}
	platform := &backend.NodeLabels{
		Domain: "example.com", Predicted: []string{rack}, Present: []string{pool}, Unprefixed: map[string]string{"rack": rack, "pool": pool},
		ZoneAlias: "example.com/zone", NoZone: "none", EphemeralTaints: []corev1.Taint{{Key: taint.Key, Effect: taint.Effect}},
	}
	labels.RegisterOwn([]string{"example.com/own"}, reservation)
	labels.Register(platform)
	_, initialized := lifecycle.KnownEphemeralTaintsRemoved(&corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{taint}}})
	zone := selecting(platform.ZoneAlias, "")
	facts := map[string]bool{
		"pods may select Joiner's and predicted labels": selectable("example.com/own") && selectable(rack) && selectable("rack"),
		"pods may select no other":                      !selectable(pool) && !selectable("pool"),
		"an empty alias means no zone":                  zone.Has(corev1.LabelTopologyZone) && zone.Get(corev1.LabelTopologyZone).Any() == "none",
		"an ephemeral taint is waited for":              !initialized && scheduling.IsKnownEphemeralTaint(&taint),
		"the label names the reservation":               (&cloudprovider.Offering{Requirements: selecting(reservation, "r")}).ReservationID() == "r",
	}
	published := labels.Current()
	labels.ReleaseUnprefixed(platform)
	facts["only unprefixed labels are released"] = selectable(rack) && !selectable("rack")
	released := labels.Current()
	published.Adopt()
	facts["adopting adds labels"] = selectable("rack")
	released.Adopt()
	facts["adopting removes labels"] = !selectable("rack")
	for fact, holds := range facts {
		if !holds {
			t.Error("no longer true in core:", fact)
		}
	}
}
