package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// Plan is what a run is to do.
type Plan struct {
	// Run has the specs to run.
	Run []string

	mode       string
	exceptions Exceptions
	// chosen also has the exceptions that are not run.
	chosen []string
}

// NewPlan chooses among all specs. A whole run leaves the exceptions out, since most would wait
// 15 minutes to fail. A focus runs those that it matches, so that their reasons can be checked.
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

// Judge accepts a spec that passed, and an exception unless its suite broke off.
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
