package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// Plan says which specs a run executes.
type Plan struct {
	Run []string

	mode       string
	exceptions Exceptions
	// chosen has every spec that matches the focus: those in Run, and the exceptions that are skipped.
	chosen []string
}

// NewPlan chooses the specs to run. Without a focus it skips the exceptions, since most would take 15 minutes to
// fail. With a focus it runs the matching exceptions too, so that one can check why they fail.
func NewPlan(specs []string, exceptions Exceptions, mode, focus string) (Plan, error) {
	if !slices.Contains(Modes, mode) {
		return Plan{}, fmt.Errorf("MODE is %q, want one of %v", mode, Modes)
	}
	pattern, err := regexp.Compile(focus)
	if err != nil {
		return Plan{}, fmt.Errorf("FOCUS: %w", err)
	}
	var errs []error
	for _, spec := range slices.Sorted(maps.Keys(exceptions)) {
		if !slices.Contains(specs, spec) {
			errs = append(errs, fmt.Errorf("%q is listed as unable to pass, and core has no such spec", spec))
		}
	}
	p := Plan{mode: mode, exceptions: exceptions}
	for i, spec := range specs {
		if slices.Contains(specs[:i], spec) {
			errs = append(errs, fmt.Errorf("two specs are named %q, so neither can be run alone", spec))
		}
		if !pattern.MatchString(spec) {
			continue
		}
		p.chosen = append(p.chosen, spec)
		if focus != "" || !exceptions.Has(spec, mode) {
			p.Run = append(p.Run, spec)
		}
	}
	if len(p.Run) == 0 {
		errs = append(errs, fmt.Errorf("FOCUS %q leaves none of %d specs to run", focus, len(specs)))
	}
	return p, errors.Join(errs...)
}

// Verdict is the outcome of a run.
type Verdict struct {
	// Problems has a line for each spec that fails the run.
	Problems []string
	// Summary gives the number passed.
	Summary string
}

// Judge decides the run. A spec must pass, unless it is an exception: that may also fail or be skipped, but its suite must finish.
func (p Plan) Judge(results map[string]Result) Verdict {
	var v Verdict
	var passed, excepted int
	for _, spec := range p.chosen {
		state := results[spec].State
		switch {
		case state == Passed:
			passed++
		case !slices.Contains(p.Run, spec), p.exceptions.Has(spec, p.mode) && (state == Failed || state == Skipped):
			excepted++
		default:
			v.Problems = append(v.Problems, fmt.Sprintf("%s: %s", cmp.Or(state, "not run"), spec))
		}
	}
	v.Summary = fmt.Sprintf("%d of %d specs passed in %s mode (%d listed as unable to, %d failed)",
		passed, len(p.chosen), p.mode, excepted, len(v.Problems))
	return v
}
