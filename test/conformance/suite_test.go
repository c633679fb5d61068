package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

// specTimeout is longer than the longest wait in any spec (35 minutes), so that a spec's own, more helpful failure comes first.
const specTimeout = 45 * time.Minute

// suite is the path of one of core's test binaries.
type suite string

// invoke runs the suite, with its output and its report in files that begin with stem.
func (s suite) invoke(ctx context.Context, stem, kubeconfig string, args ...string) (Report, error) {
	log, err := os.Create(stem + ".log")
	if err != nil {
		return Report{}, err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, string(s), append(args,
		"--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.json-report="+stem+".json")...)
	// The suites delete what they find, so nothing of the user's environment may lead them to another cluster.
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(stem), log, log
	exit := cmd.Run()
	data, err := os.ReadFile(stem + ".json")
	if err != nil {
		return Report{}, fmt.Errorf("%s ended without a report (%v): see %s", filepath.Base(string(s)), exit, log.Name()) //nolint:errorlint // exit may be nil.
	}
	report, err := ParseReport(data)
	report.SuiteSucceeded = report.SuiteSucceeded && exit == nil
	return report, err
}

// specs returns the names of the suite's specs.
func (s suite) specs(t *testing.T) []string {
	report, err := s.invoke(t.Context(), filepath.Join(*output, filepath.Base(string(s))), os.DevNull, "--ginkgo.dry-run")
	must(t, err)
	if !report.SuiteSucceeded || len(report.Specs()) == 0 {
		t.Fatalf("%s does not list its specs: see %s", s, *output)
	}
	return report.Specs()
}

// run runs one spec in a process of its own, so that no failure makes Ginkgo skip another.
func (s suite) run(t *testing.T, spec, stem, kubeconfig string) Result {
	class, err := filepath.Abs("testdata/nodeclass.yaml")
	must(t, err)
	report, err := s.invoke(t.Context(), stem, kubeconfig,
		"--ginkgo.focus=^"+regexp.QuoteMeta(spec)+"$",
		"--ginkgo.timeout="+specTimeout.String(),
		"--default-nodeclass="+class,
		"--default-nodepool="+nodePoolFor(t, spec),
		"--repair-condition="+repairCondition+"=True",
		"--reboot-condition="+rebootCondition+"=True")
	if err != nil {
		return Result{Unfinished, err.Error()}
	}
	return report.Result(spec)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
