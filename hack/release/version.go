package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// maxVersionLength is that of a label's value, because the chart puts the version in a label.
const maxVersionLength = 63

var separators = regexp.MustCompile(`[^0-9A-Za-z]+`)

// semanticVersion turns what git describe prints into a version that is valid for a chart, an image tag and a label alike.
func semanticVersion(described string) (string, error) {
	// A tag cannot hold the plus sign of build metadata.
	version := strings.ReplaceAll(strings.TrimPrefix(described, "v"), "+", "-")
	if _, err := semver.StrictNewVersion(version); err != nil || strings.HasSuffix(version, "-") {
		words := strings.Trim(separators.ReplaceAllString(described, "-"), "-")
		if words == "" {
			return "", fmt.Errorf("VERSION %q has no letter or digit", described)
		}
		// A commit's hash may be all digits, and a number in a version must not start with zero.
		if strings.Trim(words, "0123456789") == "" {
			words = "g" + words
		}
		version = "0.0.0-" + words
	}
	if len(version) > maxVersionLength {
		return "", fmt.Errorf("VERSION gives %q, and the chart's version label holds at most %d characters", version, maxVersionLength)
	}
	return version, nil
}
