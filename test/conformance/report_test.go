package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// report has the form of Ginkgo's, for a suite that was focused on "S Drift is seen".
func report(t *testing.T, succeeded bool, special, setUp, spec string) Report {
	r, err := ParseReport(fmt.Appendf(nil, `[{"SuiteDescription": "S", "SuiteSucceeded": %t, "SpecialSuiteFailureReasons": [%s], "SpecReports": [
		{"LeafNodeType": "BeforeSuite", "State": %q},
		{"LeafNodeType": "It", "ContainerHierarchyTexts": ["Drift", ""], "LeafNodeText": "is seen", "State": %q,
		 "Failure": {"Message": "no luck", "Location": {"FileName": "a.go", "LineNumber": 7}}},
		{"LeafNodeType": "It", "LeafNodeText": "other", "State": "skipped"}]}]`, succeeded, special, setUp, spec))
	must(t, err)
	return r
}

func TestResults(t *testing.T) {
	for name, tc := range map[string]struct {
		report Report
		want   Result
	}{
		"passed":           {report(t, true, "", "passed", "passed"), Result{Passed, ""}},
		"failed":           {report(t, false, "", "passed", "failed"), Result{Failed, "a.go:7\nno luck"}},
		"skipped":          {report(t, true, "", "passed", "skipped"), Result{Skipped, "no luck"}},
		"no set-up":        {report(t, false, "", "panicked", "skipped"), Result{Unfinished, "BeforeSuite panicked"}},
		"interrupted":      {report(t, false, `"Interrupted by User"`, "passed", "passed"), Result{Unfinished, "Interrupted"}},
		"the suite failed": {report(t, false, "", "passed", "passed"), Result{Unfinished, ""}},
		"not in it":        {Report{SuiteSucceeded: true}, Result{Unfinished, "does not have it"}},
	} {
		if got := tc.report.Result("S Drift is seen"); got.State != tc.want.State || !strings.Contains(got.Detail, tc.want.Detail) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestSpecs(t *testing.T) {
	if got := report(t, true, "", "passed", "passed").Specs(); !slices.Equal(got, []string{"S Drift is seen", "S other"}) {
		t.Errorf("got %q", got)
	}
}

func TestBadReports(t *testing.T) {
	for _, data := range []string{"", "[]", "[{}, {}]", `[{"SpecReports": [`} {
		if _, err := ParseReport([]byte(data)); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
}
