package snapshot

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Labels is what the controller's back ends have told core about node labels.
type Labels struct {
	// WellKnown are those that a pod may select though no NodePool names them.
	WellKnown []string `json:"WellKnown"`
	// Normalized maps other spellings to them.
	Normalized map[string]string `json:"Normalized"`
}

// CoreLabels returns those of this process.
func CoreLabels() Labels {
	return Labels{WellKnown: sets.List(karpv1.WellKnownLabels), Normalized: maps.Clone(karpv1.NormalizedLabels)}
}

// Adopt makes core in this process read selectors as it does in the controller.
// Core keeps them in globals without a lock, so only what differs is written.
func (l Labels) Adopt() {
	for _, key := range l.WellKnown {
		if !karpv1.WellKnownLabels.Has(key) {
			karpv1.WellKnownLabels.Insert(key)
		}
	}
	// The controller's sizes say nothing of a key that only this process knows, so any of its values would match them.
	for key := range karpv1.WellKnownLabels {
		if len(l.WellKnown) > 0 && !slices.Contains(l.WellKnown, key) {
			karpv1.WellKnownLabels.Delete(key)
		}
	}
	for alias, key := range l.Normalized {
		if karpv1.NormalizedLabels[alias] != key {
			karpv1.NormalizedLabels[alias] = key
		}
	}
}
