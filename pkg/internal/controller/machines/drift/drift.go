// Package drift tells whether a machine is out of date, and whether replacing it is safe to try. Of Joiner it may import only backend and pkg/apis.
package drift

import (
	"encoding/json"
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// ReasonNodeClass is the drift of a machine whose NodeClass has changed.
const ReasonNodeClass = "NodeClassDrifted"

// Paused reports whether the user has stopped drift and in-place changes for the class.
func Paused(class backend.NodeClass) bool {
	return class.GetAnnotations()[v1alpha1.AnnotationPaused] == "true"
}

// Detect returns why a claim's machine should be replaced, which is the zero Drift if it
// should not. An error means that this cannot be told, and the caller should keep its last answer.
func Detect(catalog backend.Catalog, class backend.NodeClass, claim *karpv1.NodeClaim, m backend.Machine) (backend.Drift, error) {
	if Paused(class) || !class.GetDeletionTimestamp().IsZero() || Stopped(catalog, class) {
		return backend.Drift{}, nil
	}
	found, err := outdated(catalog, class, m)
	if found.Reason == ReasonNodeClass {
		var launched Fields
		if json.Unmarshal([]byte(claim.Annotations[v1alpha1.AnnotationNodeClassFields]), &launched) == nil && launched.Hash() == m.Build.ClassHash {
			found.Detail = launched.changesTo(FieldsOf(catalog, class))
		}
	}
	return found, err
}

func outdated(catalog backend.Catalog, class backend.NodeClass, m backend.Machine) (backend.Drift, error) {
	if hash := FieldsOf(catalog, class).Hash(); strings.HasPrefix(m.Build.ClassHash, hashVersion) && m.Build.ClassHash != hash {
		return backend.Drift{Reason: ReasonNodeClass, Detail: "hash: " + m.Build.ClassHash + " -> " + hash}, nil
	}
	return catalog.Drift(class, m)
}
