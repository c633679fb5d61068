package snapshot

import (
	"encoding/json"

	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
)

// FeatureGates are core's feature gates, stored under names that do not depend on core's Go names.
type FeatureGates coreoptions.FeatureGates

func (g *FeatureGates) byStoredName() map[string]*bool {
	return map[string]*bool{
		"CapacityBuffer":            &g.CapacityBuffer,
		"NodeOverlay":               &g.NodeOverlay,
		"NodeRepair":                &g.NodeRepair,
		"PodDeletionCostManagement": &g.PodDeletionCostManagement,
		"ReservedCapacity":          &g.ReservedCapacity,
		"SpotToSpotConsolidation":   &g.SpotToSpotConsolidation,
		"StaticCapacity":            &g.StaticCapacity,
		"TerminateFirstDrift":       &g.TerminateFirstDrift,
		"TerminateFirstRepair":      &g.TerminateFirstRepair,
	}
}

// MarshalJSON implements json.Marshaler.
func (g FeatureGates) MarshalJSON() ([]byte, error) { return json.Marshal(g.byStoredName()) }

// UnmarshalJSON ignores the gates that this version does not know.
func (g *FeatureGates) UnmarshalJSON(data []byte) error {
	var stored map[string]bool
	err := json.Unmarshal(data, &stored)
	for name, gate := range g.byStoredName() {
		*gate = stored[name]
	}
	return err
}
