package conformance

import (
	"slices"
	"strings"
	"testing"
)

var (
	allSpecs       = []string{"S good", "S also good", "S never", "S not in pools"}
	someExceptions = Exceptions{"S never": "both", "S not in pools": "pools"}
)

func TestJudge(t *testing.T) {
	for name, tc := range map[string]struct {
		mode, focus string
		// states are those of the specs that the plan runs, in order.
		states   []State
		problems []string
		summary  string
	}{
		"all pass":               {"machines", "", []State{Passed, Passed, Passed}, nil, "3 of 4 specs passed in machines mode (1 listed as unable to, 0 failed)"},
		"a mode's own exception": {"pools", "", []State{Passed, Passed}, nil, "2 of 4 specs passed in pools mode (2 listed as unable to, 0 failed)"},
		"the other mode's":       {"machines", "", []State{Passed, Passed, Failed}, []string{"failed: S not in pools"}, "2 of 4"},
		"a skip":                 {"pools", "", []State{Skipped, Passed}, []string{"skipped: S good"}, "1 of 4"},
		"any other end":          {"pools", "", []State{"panicked", Unfinished}, []string{"panicked: S good", "unfinished: S also good"}, "0 of 4"},
		"no result":              {"pools", "", []State{Passed, ""}, []string{"not run: S also good"}, "1 of 4"},
		"a focus":                {"pools", "also", []State{Passed}, nil, "1 of 1"},
		"exceptions in focus":    {"pools", "S n", []State{Failed, Skipped}, nil, "0 of 2 specs passed in pools mode (2 listed as unable to, 0 failed)"},
		"an exception breaks":    {"pools", "never", []State{Unfinished}, []string{"unfinished: S never"}, "0 of 1"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := NewPlan(allSpecs, someExceptions, tc.mode, tc.focus)
			if err != nil || len(plan.Run) != len(tc.states) {
				t.Fatalf("the plan is %q, and the error %v", plan.Run, err)
			}
			results := map[string]Result{}
			for i, spec := range plan.Run {
				results[spec] = Result{State: tc.states[i]}
			}
			if got := plan.Judge(results); !slices.Equal(got.Problems, tc.problems) || !strings.HasPrefix(got.Summary, tc.summary) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestBadPlans(t *testing.T) {
	for want, tc := range map[string]struct {
		specs       []string
		mode, focus string
	}{
		`"S not in pools" is listed as unable to pass, and core has no such spec`: {allSpecs[:3], "machines", "good"},
		`two specs are named "S good"`:                                            {slices.Concat(allSpecs, allSpecs[:1]), "pools", ""},
		`MODE is "both"`:                                                          {allSpecs, "both", ""},
		"FOCUS: error parsing regexp":                                             {allSpecs, "pools", "("},
		`FOCUS "bad" leaves none of 4 specs`:                                      {allSpecs, "pools", "bad"},
	} {
		if _, err := NewPlan(tc.specs, someExceptions, tc.mode, tc.focus); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
