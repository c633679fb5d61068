package coreconfig

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Core reads an environment variable for each of its flags, so a new flag would be a setting that Joiner does not know it has.
func TestEachOfCoresFlagsIsAccountedFor(t *testing.T) {
	pinned := "feature-gates ignore-dra-requests legacy-node-repair log-error-output-paths log-output-paths"
	readOnlyByNewOperator := "disable-controller-warmup enable-profiling health-probe-port karpenter-service leader-election-name leader-election-namespace metrics-port"
	var o Options
	o.AddFlags(flag.NewFlagSet("joiner", flag.ContinueOnError))
	var got []string
	o.flags.VisitAll(func(f *flag.Flag) { got = append(got, f.Name) })
	want := slices.Concat(offeredFlags, strings.Fields(pinned), strings.Fields(readOnlyByNewOperator))
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		t.Errorf("core's flags have changed (-known +core):\n%s", diff)
	}
}
