package crds

import (
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

type (
	definition = apiextensionsv1.CustomResourceDefinition
	props      = apiextensionsv1.JSONSchemaProps
)

func withSchema(version string, schema props) *definition {
	return &definition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{Versions: []apiextensionsv1.CustomResourceDefinitionVersion{
		{Name: version, Served: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &schema}},
	}}}
}

func object(fields ...string) props {
	schema := props{Properties: map[string]props{}}
	for _, field := range fields {
		schema.Properties[field] = props{}
	}
	return schema
}

func stamped(stamp string, fields ...string) *definition {
	crd := withSchema("v1", object(fields...))
	crd.Annotations, crd.Labels = map[string]string{v1alpha1.AnnotationCRDVersion: stamp}, map[string]string{}
	return crd
}

func TestNothingNewerIsReplaced(t *testing.T) {
	for name, tc := range map[string]struct {
		live, want *definition
		keep       bool
	}{
		"an older release":                       {stamped("v1.9.0", "a"), stamped("v1.10.0", "a"), false},
		"a newer release":                        {stamped("v1.10.0", "a"), stamped("v1.9.0", "a", "b"), true},
		"the release after this candidate":       {stamped("v1.0.0", "a"), stamped("v1.0.0-rc.2", "a"), true},
		"the tag before this commit":             {stamped("v1.0.0", "a"), stamped("v1.0.0-3-gabc1234-dirty", "a"), false},
		"a later commit":                         {stamped("v1.0.0-10-gabc1234", "a"), stamped("v1.0.0-9-gdef5678", "a"), true},
		"an older release with a renamed field":  {stamped("v1.0.0", "old"), stamped("v2.0.0", "new"), false},
		"newer fields under an old stamp":        {stamped("v1.0.0", "a", "b"), stamped("v2.0.0", "a"), true},
		"newer fields under the same stamp":      {stamped("v1.0.0", "a", "b"), stamped("v1.0.0", "a"), true},
		"no stamp, and fewer fields":             {stamped("", "a"), stamped("v1.0.0", "a", "b"), false},
		"no stamp, and more fields":              {stamped("", "a", "b"), stamped("v1.0.0", "a"), true},
		"a release, and a build that adds":       {stamped("v1.0.0", "a"), stamped("dev", "a", "b"), false},
		"a release, and a build that does not":   {stamped("v1.0.0", "a"), stamped("abc1234", "a"), true},
		"a pseudo-version, which is not the old": {stamped("v0.0.0-20300101000000-abcdefabcdef", "b"), stamped("v1.0.0", "a"), true},
	} {
		if why := whyKeep(tc.live, tc.want); (why != "") != tc.keep {
			t.Errorf("%s: got %q, want to keep it: %t", name, why, tc.keep)
		}
	}
}

func TestAnOlderDefinitionIsKeptForAReason(t *testing.T) {
	for want, change := range map[string]func(*definition){
		"being deleted":       func(d *definition) { d.DeletionTimestamp = new(metav1.Now()) },
		"stored as v1beta1":   func(d *definition) { d.Status.StoredVersions = []string{"v1beta1", "v1"} },
		"Helm release crds":   func(d *definition) { d.Annotations["meta.helm.sh/release-name"] = "crds" },
		"Kustomization infra": func(d *definition) { d.Labels["kustomize.toolkit.fluxcd.io/name"] = "infra" },
		"Argo CD":             func(d *definition) { d.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "argocd-controller"}} },
		"AKS":                 func(d *definition) { d.Labels["kubernetes.azure.com/managedby"] = "aks" },
		"Addon karpenter":     func(d *definition) { d.OwnerReferences = []metav1.OwnerReference{{Kind: "Addon", Name: "karpenter"}} },
		"by terraform":        func(d *definition) { d.Labels["app.kubernetes.io/managed-by"] = "terraform" },
	} {
		live := stamped("v1.0.0", "a")
		change(live)
		if why := whyKeep(live, stamped("v2.0.0", "a", "b")); !strings.Contains(why, want) {
			t.Errorf("got %q, want %q in it", why, want)
		}
	}
}

func TestLacks(t *testing.T) {
	nested := func(inner props, values ...string) *definition {
		var enum props
		for _, value := range values {
			enum.Enum = append(enum.Enum, apiextensionsv1.JSON{Raw: []byte(`"` + value + `"`)})
		}
		return withSchema("v1", props{Properties: map[string]props{
			"list": {Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &inner}},
			"map":  {AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Schema: &inner}},
			"enum": enum,
		}})
	}
	for name, tc := range map[string]struct {
		crd, other *definition
		want       []string
	}{
		"nested fields and values": {nested(object("a"), "x"), nested(object("a", "b"), "x", "y"), []string{"enum=y", "list[].b", "map.*.b"}},
		"more of everything":       {nested(object("a", "b")), nested(object("a"), "x"), nil},
		"a newer version":          {withSchema("v1beta1", object()), withSchema("v1", object()), []string{"version v1"}},
		"an older version":         {withSchema("v1", object()), withSchema("v1beta1", object("a")), nil},
	} {
		if got := Lacks(tc.crd, tc.other); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
