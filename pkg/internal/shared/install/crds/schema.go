package crds

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
)

// Lacks returns a sorted list of the versions, fields and enum values that other has and crd lacks. An API version that is older than one of crd's own
// versions is not listed.
func Lacks(crd, other *apiextensionsv1.CustomResourceDefinition) []string {
	var missing []string
	for _, theirs := range other.Spec.Versions {
		if ours := served(crd, theirs.Name); ours != nil && theirs.Schema != nil {
			if ours.Schema != nil {
				missing = append(missing, lacks("", ours.Schema.OpenAPIV3Schema, theirs.Schema.OpenAPIV3Schema)...)
			}
		} else if theirs.Served && !slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return version.CompareKubeAwareVersionStrings(v.Name, theirs.Name) > 0
		}) {
			missing = append(missing, "version "+theirs.Name)
		}
	}
	return sets.List(sets.New(missing...))
}

func served(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	for i, v := range crd.Spec.Versions {
		if v.Name == name && v.Served {
			return &crd.Spec.Versions[i]
		}
	}
	return nil
}

func lacks(path string, ours, theirs *apiextensionsv1.JSONSchemaProps) (missing []string) {
	if ours == nil || theirs == nil {
		return nil
	}
	for name, field := range theirs.Properties {
		child := strings.TrimPrefix(path+"."+name, ".")
		if own, ok := ours.Properties[name]; ok {
			missing = append(missing, lacks(child, &own, &field)...)
		} else {
			missing = append(missing, child)
		}
	}
	for _, value := range theirs.Enum {
		if len(ours.Enum) > 0 && !slices.ContainsFunc(ours.Enum, func(own apiextensionsv1.JSON) bool { return slices.Equal(own.Raw, value.Raw) }) {
			missing = append(missing, fmt.Sprintf("%s=%s", path, strings.Trim(string(value.Raw), `"`)))
		}
	}
	if ours.Items != nil && theirs.Items != nil {
		missing = append(missing, lacks(path+"[]", ours.Items.Schema, theirs.Items.Schema)...)
	}
	if ours.AdditionalProperties != nil && theirs.AdditionalProperties != nil {
		missing = append(missing, lacks(path+".*", ours.AdditionalProperties.Schema, theirs.AdditionalProperties.Schema)...)
	}
	return missing
}
