package main

import (
	"slices"
	"strings"
	"testing"
)

func TestParsePlatforms(t *testing.T) {
	for list, want := range map[string][]string{
		"":                                    allPlatforms,
		"linux/arm64,linux/amd64 linux/arm64": {"linux/amd64", "linux/arm64"},
	} {
		if got, err := parsePlatforms(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %v and %v, want %v", list, got, err, want)
		}
	}
	if _, err := parsePlatforms("linux/amd64 linux"); err == nil || !strings.Contains(err.Error(), `"linux"`) {
		t.Errorf("a platform without an architecture gave %v", err)
	}
}
