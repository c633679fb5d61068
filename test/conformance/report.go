// Package conformance runs Karpenter core's own test suites against Joiner on the sandbox, and judges the results.
// Only its test files do I/O. It may import pkg/apis and test/internal.
package conformance

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// State is how a spec ended. Ginkgo has further ones, such as "panicked" and "timedout".
type State string

const (
	Passed  State = "passed"
	Failed  State = "failed"
	Skipped State = "skipped"
	// Unfinished is a spec whose suite did not run to its end.
	Unfinished State = "unfinished"
)

// Result is the outcome of one spec.
type Result struct {
	State State
	// Detail says why it did not pass.
	Detail string
}

// Report has the fields that this package needs from Ginkgo's JSON report on one suite.
type Report struct {
	SuiteDescription           string
	SuiteSucceeded             bool
	SpecialSuiteFailureReasons []string
	SpecReports                []node
}

// node is a spec, or a step of the suite such as BeforeSuite.
type node struct {
	ContainerHierarchyTexts    []string
	LeafNodeType, LeafNodeText string
	State                      State
	Failure                    struct {
		Message, ForwardedPanic string
		Location                struct {
			FileName   string
			LineNumber int
		}
	}
}

func (n node) isSpec() bool { return n.LeafNodeType == "It" }

func (n node) failure() string {
	f := n.Failure
	if f.Message == "" {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintf("%s:%d\n%s\n%s", f.Location.FileName, f.Location.LineNumber, f.Message, f.ForwardedPanic))
}

// ParseReport reads the output of --ginkgo.json-report.
func ParseReport(data []byte) (Report, error) {
	var reports []Report
	if err := json.Unmarshal(data, &reports); err != nil {
		return Report{}, fmt.Errorf("reading Ginkgo's report: %w", err)
	}
	if len(reports) != 1 {
		return Report{}, fmt.Errorf("the report has %d suites, want 1", len(reports))
	}
	return reports[0], nil
}

// name returns a spec's full name, which is the text that Ginkgo matches --focus against.
func (r Report) name(n node) string {
	texts := slices.Concat([]string{r.SuiteDescription}, n.ContainerHierarchyTexts, []string{n.LeafNodeText})
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), " ")
}

// Specs returns the names of all specs, whether they ran or not.
func (r Report) Specs() []string {
	var names []string
	for _, n := range r.SpecReports {
		if n.isSpec() {
			names = append(names, r.name(n))
		}
	}
	return names
}

// Result returns the outcome of the one spec that the suite was focused on. The spec passes only if the whole suite did.
func (r Report) Result(spec string) Result {
	trouble := slices.Clone(r.SpecialSuiteFailureReasons)
	result := Result{Unfinished, "the report does not have it"}
	for _, n := range r.SpecReports {
		switch {
		case n.isSpec() && r.name(n) == spec:
			result = Result{n.State, n.failure()}
		case !n.isSpec() && n.State != Passed:
			trouble = append(trouble, fmt.Sprintf("%s %s: %s", n.LeafNodeType, n.State, n.failure()))
		}
	}
	if len(trouble) > 0 || result.State == Passed && !r.SuiteSucceeded {
		return Result{Unfinished, strings.TrimSpace(strings.Join(append(trouble, result.Detail), "\n"))}
	}
	return result
}
