package main

import (
	"fmt"
	"slices"
	"strings"
)

var allPlatforms = []string{"darwin/amd64", "darwin/arm64", "linux/amd64", "linux/arm64", "windows/amd64"}

// parsePlatforms returns the listed platforms in a fixed order, or all of them for an empty list.
func parsePlatforms(list string) ([]string, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.Contains(allPlatforms, name) {
			return nil, fmt.Errorf("PLATFORMS has %q, which is not one of %s", name, allPlatforms)
		}
	}
	return slices.DeleteFunc(slices.Clone(allPlatforms), func(p string) bool { return len(names) > 0 && !slices.Contains(names, p) }), nil
}

// imageArchitectures are those of the release's Linux platforms.
func (r release) imageArchitectures() (architectures []string) {
	for _, platform := range r.platforms {
		if arch, ok := strings.CutPrefix(platform, "linux/"); ok {
			architectures = append(architectures, arch)
		}
	}
	return architectures
}
