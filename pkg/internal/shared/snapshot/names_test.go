package snapshot

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig"
	"github.com/joiner-dev/joiner/pkg/internal/planning/daemons"
	"github.com/joiner-dev/joiner/pkg/internal/planning/fruitless"
)

// The types are all that the controller stores in its ConfigMap for the plug-in. Kubernetes never renames the fields of its own.
func TestRenamingAGoFieldChangesNothingStored(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		if seen[typ] || strings.HasPrefix(typ.PkgPath(), "k8s.io/") || typ.Implements(reflect.TypeFor[json.Marshaler]()) {
			return
		}
		seen[typ] = true
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if name == "-" || !field.IsExported() && !field.Anonymous {
					continue
				}
				if name == "" && !field.Anonymous {
					t.Errorf("%s.%s is stored, so it needs a json tag with a name", typ, field.Name)
				}
				walk(field.Type)
			}
		default:
		}
	}
	walk(reflect.TypeFor[document]())
	walk(reflect.TypeFor[daemons.Lesson]())
	walk(reflect.TypeFor[fruitless.Record]())
}

func TestEachOfCoresFeatureGatesIsStored(t *testing.T) {
	var gates coreconfig.FeatureGates
	for field, value := range reflect.ValueOf(&gates).Elem().Fields() {
		if !field.IsExported() {
			continue
		}
		value.SetBool(true)
		var read coreconfig.FeatureGates
		data, err := json.Marshal(gates)
		if err != nil || json.Unmarshal(data, &read) != nil || read != gates {
			t.Errorf("the gate %s is lost in %s (%v); add it to byStoredName", field.Name, data, err)
		}
		value.SetBool(false)
	}
}
