package harness

import (
	"encoding/json"
	"regexp"
	"strings"
)

const logTailLines = 60

// troubleLine matches log lines that show a denial by RBAC or owner-reference admission, a panic (even a recovered
// one) or a data race. It does not match Azure's 403s, "forbidden" for a terminating namespace, or "forbidden"
// from a restarted API server, which may take 30 seconds to learn an owner's kind.
var troubleLine = regexp.MustCompile(`(?m)^.*is forbidden: (User \\*"system:serviceaccount:|cannot set (an ownerRef|blockOwnerDeletion if) ).*$|^(panic|fatal error): .*$|^.*Observed a panic.*$|^WARNING: DATA RACE$`)

// Trouble returns the first three lines of a controller's log that match troubleLine.
func Trouble(log string) []string { return troubleLine.FindAllString(log, 3) }

// Excuse tells the final check to ignore the controller's crashes and log so far, for a test that caused trouble on purpose.
func (s *Sandbox) Excuse() {
	s.t.Helper()
	s.excusedLog, s.excusedExits = len(s.ControllerLog()), s.Status().Controller.Crashes
}

// ExcuseExits tells the final check to allow n crashes. It excuses nothing in the log.
func (s *Sandbox) ExcuseExits(n int) { s.excusedExits = n }

// ExcuseRefusals tells the final check to ignore the RBAC denials logged since the offset from. An API server that
// is starting denies everyone until it has read the roles.
func (s *Sandbox) ExcuseRefusals(from int) {
	s.t.Helper()
	for _, line := range troubleLine.FindAllString(s.ControllerLog()[from:], -1) {
		if strings.Contains(line, "is forbidden: User ") {
			s.excusedLines = append(s.excusedLines, line, "")
		}
	}
}

// review is the final check of the controller's log and crashes. If the test has failed, it also logs the cluster's state.
func (s *Sandbox) review() {
	log := s.ControllerLog()
	for _, line := range Trouble(strings.NewReplacer(s.excusedLines...).Replace(log[s.excusedLog:])) {
		s.t.Errorf("in controller.log: %s", line)
	}
	// A test may have taken the sandbox down itself.
	out, err := s.TryCLI("status")
	var status Status
	up := err == nil && json.Unmarshal([]byte(out), &status) == nil
	if status.Controller.Crashes > s.excusedExits {
		s.t.Errorf("the controller died unasked, %d times", status.Controller.Crashes)
	}
	if !s.t.Failed() {
		return
	}

	show := func(out string, err error) {
		if err != nil {
			out += err.Error()
		}
		s.t.Log("\n" + out)
	}
	if up {
		show(s.TryKubectl("get", "azurenodeclasses,libvirtnodeclasses,nodepools,nodeclaims,nodes,pods", "--output=wide"))
		show(s.TryKubectl("get", "nodeclaims", "--output", `jsonpath={range .items[*]}{.metadata.name}{"\n"}`+
			`{range .status.conditions[*]}  {.type}={.status} {.reason} {.message}{"\n"}{end}{end}`))
		show(s.TryKubectl("get", "events", "--all-namespaces", "--sort-by=.metadata.creationTimestamp"))
		show(s.TryCLI("machines"))
		show(s.TryCLI("calls"))
	}
	lines := strings.Split(log, "\n")
	s.t.Log("the end of controller.log:\n" + strings.Join(lines[max(0, len(lines)-logTailLines):], "\n"))
}
