package crds

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func TestAllIsWhatTheChartInstalls(t *testing.T) {
	files, err := filepath.Glob("../../../../../charts/joiner/crds/*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]*apiextensionsv1.CustomResourceDefinition{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.UnmarshalStrict(data, crd); err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		want[crd.Name] = crd
	}

	all, err := All()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]*apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range all {
		got[crd.Name] = crd
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("run make generate (-chart +embedded):\n%s", diff)
	}
}
