package main

import (
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestSemanticVersion(t *testing.T) {
	for described, want := range map[string]string{
		"v1.2.3":                  "1.2.3",
		"1.2.3-rc.1":              "1.2.3-rc.1",
		"v1.2.3-4-g0abcdef-dirty": "1.2.3-4-g0abcdef-dirty",
		"v1.2.3+site.1":           "1.2.3-site.1",
		"0abcdef":                 "0.0.0-0abcdef",
		"0123456":                 "0.0.0-g0123456",
		"dev":                     "0.0.0-dev",
		"feature/a_b":             "0.0.0-feature-a-b",
		"v1.2":                    "0.0.0-v1-2",
		"v1.2.3-":                 "0.0.0-v1-2-3",
	} {
		got, err := semanticVersion(described)
		if got != want || err != nil {
			t.Errorf("%q gives %q and %v, want %q", described, got, err, want)
		}
		if _, err := semver.StrictNewVersion(got); err != nil {
			t.Errorf("%q is no chart's version: %v", got, err)
		}
		if problems := validation.IsValidLabelValue(got); len(problems) > 0 {
			t.Errorf("%q is no label's value: %v", got, problems)
		}
	}
	for _, described := range []string{"", "-", strings.Repeat("a", 60)} {
		if got, err := semanticVersion(described); err == nil || !strings.Contains(err.Error(), "VERSION") {
			t.Errorf("%q gives %q and %v, want an error that names VERSION", described, got, err)
		}
	}
}
