// Package drift tells whether a machine is out of date, and whether replacing it is safe to try. Of Joiner it may import only backend and pkg/apis.
package drift

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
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

// Detect returns why a claim's machine should be replaced, or the zero Drift if it should not.
// An error means that drift cannot be determined, and the caller should keep its last answer.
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

// hashVersion starts every hash. A hash of another version is never taken for drift.
// A new NodeClass field needs no new version, as long as it has no API default.
const hashVersion = "v1-"

// Fields holds the settings of a NodeClass that are set, by path, such as "osDisk.sizeGB".
type Fields map[string]string

// FieldsOf returns the fields of a class whose change needs a new machine.
func FieldsOf(catalog backend.Catalog, class backend.NodeClass) Fields {
	fields := Fields{}
	// The class came from the API server as JSON, so marshalling it cannot fail.
	fields.add("", lo.Must(json.Marshal(catalog.Settings(class))))
	return fields
}

// add leaves out empty objects and lists, so that writing "kubelet: {}" changes nothing.
func (f Fields) add(path string, value json.RawMessage) {
	var object map[string]json.RawMessage
	var set []string
	switch {
	case json.Unmarshal(value, &object) == nil:
		for key, inner := range object {
			f.add(strings.TrimPrefix(path+"."+key, "."), inner)
		}
	case json.Unmarshal(value, &set) == nil:
		if slices.Sort(set); len(set) > 0 {
			f[path] = fmt.Sprintf("%q", set)
		}
	default:
		f[path] = strings.Trim(string(value), `"`)
	}
}

// String returns JSON, with the keys in order.
func (f Fields) String() string {
	return string(lo.Must(json.Marshal(map[string]string(f))))
}

// Hash is stored on each machine, and must stay the same for the same fields in every release.
func (f Fields) Hash() string {
	sum := sha256.Sum256([]byte(f.String()))
	return fmt.Sprintf("%s%x", hashVersion, sum[:8])
}

// changesTo lists each difference as "path: old -> new".
func (f Fields) changesTo(now Fields) string {
	paths := lo.UniqKeys(f, now)
	slices.Sort(paths)
	return strings.Join(lo.FilterMap(paths, func(path string, _ int) (string, bool) {
		return fmt.Sprintf("%s: %s -> %s", path, cmp.Or(f[path], "unset"), cmp.Or(now[path], "unset")), f[path] != now[path]
	}), "; ")
}
