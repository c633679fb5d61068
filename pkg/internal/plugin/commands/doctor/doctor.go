package doctor

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// Status is the outcome of a check.
type Status string

// The values of Status. They appear in JSON output.
const (
	Pass Status = "Pass"
	// Warn is for a finding that may be intended, or that leaves Joiner working.
	Warn Status = "Warn"
	Fail Status = "Fail"
	// Unknown means that the check could not run.
	Unknown Status = "Unknown"
	// Skipped means that there is nothing to check yet.
	Skipped Status = "Skipped"
)

// Finding is one result of a check. It has a remedy if the user needs to act.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// cluster is the cluster to examine, and what is already known of its controller.
type cluster struct {
	Client client.Client
	Clock  clock.Clock
	session.Joiner
}

// examine runs every check. Each gives at least one finding, and none depends on another's success.
func (c cluster) examine(ctx context.Context) []Finding {
	var all []Finding
	for _, check := range []struct {
		name string
		run  func(context.Context) []Finding
	}{
		{"crds", c.checkCRDs},
		{"controller", c.checkController},
		{"rights", c.checkRights},
		{"platform", c.checkPlatform},
		{"quota", c.checkQuota},
		{"device-plugin", c.checkDevicePlugin},
		{"autoscalers", c.checkAutoscalers},
	} {
		for _, finding := range check.run(ctx) {
			finding.Check = check.name
			all = append(all, finding)
		}
	}
	return all
}

func (s Status) says(format string, args ...any) Finding {
	return Finding{Status: s, Message: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

func orPass(findings []Finding, format string, args ...any) []Finding {
	if len(findings) > 0 {
		return findings
	}
	return []Finding{Pass.says(format, args...)}
}

func unreadable(what string, err error) Finding {
	finding := Unknown.says("could not read %s: %v", what, err)
	if apierrors.IsForbidden(err) {
		return finding.fix("run doctor as a user who has that right")
	}
	return finding.fix("run doctor again")
}

// stale is the finding of a check that needs the controller's reports, while no controller runs.
func (c cluster) stale() Finding {
	return Unknown.says("could not check, because only a running controller reports this").fix("see the check of the controller")
}

// joinFirst joins the first items of a list that may be long.
func joinFirst(items []string, separator string) string {
	const most = 4
	if len(items) > most {
		return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
	}
	return strings.Join(items, separator)
}
