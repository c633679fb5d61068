package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

type schema = apiextensionsv1.JSONSchemaProps

func nodeClasses(p *page) error {
	files, err := filepath.Glob("config/crd/" + v1alpha1.Group + "_*.yaml")
	if len(files) == 0 {
		return cmp.Or(err, errors.New("config/crd has none of Joiner's CRDs"))
	}
	p.block("The fields of each NodeClass, and what the API server accepts in them. A required field is so only where its parent is set.")
	for _, file := range files {
		var crd apiextensionsv1.CustomResourceDefinition
		data, err := os.ReadFile(file)
		if err == nil {
			err = yaml.UnmarshalStrict(data, &crd)
		}
		if err != nil {
			return fmt.Errorf("reading %s, %w", file, err)
		}
		for _, version := range crd.Spec.Versions {
			root := version.Schema.OpenAPIV3Schema
			p.block("## " + crd.Spec.Names.Kind)
			p.block(fmt.Sprintf("`%s/%s`, scope %s. %s", crd.Spec.Group, version.Name, crd.Spec.Scope, prose(root.Description)))
			for _, rule := range root.XValidations {
				p.block(describeRule(rule))
			}
			p.table("Field", "Type", "Meaning", "Accepts")
			for _, part := range []string{"spec", "status"} {
				field(p, part, root.Properties[part], slices.Contains(root.Required, part))
			}
		}
	}
	return nil
}

// field writes a row for a field, and one for each field within it.
func field(p *page, path string, s schema, required bool) {
	accepts := limits(s)
	if required {
		accepts = slices.Insert(accepts, 0, "Required.")
	}
	inner, suffix := element(s)
	if each := limits(inner); suffix != "" && len(each) > 0 {
		accepts = slices.Concat(accepts, []string{"For each:"}, each)
	}
	p.row(code(path), typeName(s), prose(s.Description), strings.Join(accepts, " "))
	// The fields of a condition are left out, because they are the same throughout Kubernetes.
	if path == "status.conditions" {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(inner.Properties)) {
		field(p, path+suffix+"."+name, inner.Properties[name], slices.Contains(inner.Required, name))
	}
}

// element returns the schema of what a list or map holds, and the suffix for that in a path. It returns any other schema as it is.
func element(s schema) (schema, string) {
	switch {
	case s.Items != nil && s.Items.Schema != nil:
		return *s.Items.Schema, "[]"
	case s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil:
		return *s.AdditionalProperties.Schema, ".*"
	default:
		return s, ""
	}
}

func typeName(s schema) string {
	switch inner, suffix := element(s); {
	case suffix != "":
		return lo.Ternary(s.Type == "array", "list of ", "map of ") + typeName(inner)
	case s.XIntOrString:
		return "integer or string"
	default:
		return s.Type
	}
}

// limits returns a sentence for each thing that the schema demands of the field itself.
func limits(s schema) []string {
	var all []string
	if s.Default != nil {
		all = append(all, "Default "+literal(*s.Default)+".")
	}
	if len(s.Enum) > 0 {
		all = append(all, "One of "+strings.Join(lo.Map(s.Enum, func(v apiextensionsv1.JSON, _ int) string { return literal(v) }), ", ")+".")
	}
	all = slices.Concat(all, bounds(s.Minimum, s.Maximum, ""), bounds(s.MinLength, s.MaxLength, "character"),
		bounds(s.MinItems, s.MaxItems, "item"), bounds(s.MinProperties, s.MaxProperties, "key"))
	if s.Pattern != "" {
		all = append(all, "Matches "+code(s.Pattern)+".")
	}
	for _, rule := range s.XValidations {
		all = append(all, describeRule(rule))
	}
	return all
}

func bounds[N int64 | float64](least, most *N, unit string) []string {
	amount := func(n N, unit string) string {
		if unit != "" && n != 1 {
			unit += "s"
		}
		return strings.TrimSpace(strconv.FormatFloat(float64(n), 'f', -1, 64) + " " + unit)
	}
	switch {
	case least != nil && most != nil:
		return []string{amount(*least, "") + " to " + amount(*most, unit) + "."}
	case least != nil:
		return []string{"At least " + amount(*least, unit) + "."}
	case most != nil:
		return []string{"At most " + amount(*most, unit) + "."}
	default:
		return nil
	}
}

func describeRule(rule apiextensionsv1.ValidationRule) string {
	return "Rule: " + cmp.Or(prose(strings.TrimSuffix(rule.Message, ".")), code(rule.Rule)) + "."
}

func literal(value apiextensionsv1.JSON) string {
	text := string(value.Raw)
	return code(cmp.Or(strings.Trim(text, `"`), text))
}
