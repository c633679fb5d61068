package snapshot_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// The file holds the bytes that the first release wrote, and must never be generated again.
func TestTheFirstReleasesSnapshotOpensWhole(t *testing.T) {
	w := testenv.New(t)
	released, err := os.ReadFile("testdata/format1.json")
	w.Must(err)
	s, err := snapshot.Decode(released, w.Time)
	w.Must(err)

	class, err := s.Class(ref("default"))
	w.Must(err)
	// The cheapest size is sold out, and a node of the next one has had less memory than was predicted.
	choice, err := class.Choose(offerings.ForNodePool(backendfake.Pool("general")))
	if memory := choice.Allocatable[corev1.ResourceMemory]; err != nil || choice.Size.Name != "large" || choice.Offering.Price != 0.5 || memory.String() != "28Gi" {
		t.Errorf("got %s at $%v with %s, and %v; want large at $0.5 with 28Gi", choice.Size.Name, choice.Offering.Price, &memory, err)
	}
}

// Whatever is written again under the same name was read, and can be read by an earlier plug-in.
// In the every-field files, each field that the writer knew has a value. Add a file for new fields, and never change one.
func TestStoredFieldsKeepTheirNames(t *testing.T) {
	for _, file := range []string{"format1.json", "every-field-0.1.json", "every-field-after-0.1.json"} {
		w := testenv.New(t)
		stored, err := os.ReadFile("testdata/" + file)
		w.Must(err)
		s, err := snapshot.Decode(stored, w.Time)
		w.Must(err)
		again, _, err := snapshot.Encode(*s, snapshot.Budget)
		w.Must(err)
		var before, after any
		w.Must(json.Unmarshal(stored, &before))
		w.Must(json.Unmarshal(again, &after))
		expectKept(t, file+": ", before, after)
	}
}

// expectKept allows new fields, and no other difference.
func expectKept(t *testing.T, path string, before, after any) {
	t.Helper()
	switch before := before.(type) {
	case nil:
	case map[string]any:
		fields, _ := after.(map[string]any)
		for name, value := range before {
			expectKept(t, path+"."+name, value, fields[name])
		}
	case []any:
		items, _ := after.([]any)
		if len(items) != len(before) {
			t.Errorf("%s has %d items, and had %d", path, len(items), len(before))
			return
		}
		for i := range before {
			expectKept(t, fmt.Sprintf("%s[%d]", path, i), before[i], items[i])
		}
	default:
		// The size of a refused label was always empty, and nothing read it.
		if before != after && !strings.HasSuffix(path, ".Refusal.Size") {
			t.Errorf("%s is %v, and was %v", path, after, before)
		}
	}
}
