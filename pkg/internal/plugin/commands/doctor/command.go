// Package doctor is kubectl joiner doctor.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands/doctor/checks"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// report is the output of -o json and -o yaml.
type report struct {
	Findings []checks.Finding `json:"findings"`
}

// NewCommand returns the command.
func NewCommand(env *session.Env) *cobra.Command {
	var format output.Format
	var strict bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that Joiner has all that it needs",
		Long: `Check the CRDs, the controller, its Kubernetes rights, the platform's credentials and rights, quota,
the device plug-in, and whether a second autoscaler runs. Each failure comes with its remedy.

A check is Pass, Warn, Fail, Unknown if it could not run, or Skipped if there is nothing to check yet.
The exit code is 3 if any failed, or else 1 if any could not run, or else 0.`,
		Example: `  kubectl joiner doctor
  kubectl joiner doctor --strict -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, err := examine(cmd.Context(), env)
			if err != nil {
				return err
			}
			if format.Structured() {
				err = format.Encode(env.Out, report{findings})
			} else {
				err = show(env.Printer(), findings)
			}
			if err != nil {
				return err
			}
			return exit(findings, strict)
		},
	}
	format.AddFlag(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with 3 for a warning too")
	return cmd
}

func examine(ctx context.Context, env *session.Env) ([]checks.Finding, error) {
	joiner, err := env.Joiner(ctx)
	if err != nil {
		return nil, err
	}
	leader := checks.Unknown
	switch {
	case joiner.Liveness == session.Running:
		leader = checks.Pass
	case joiner.Liveness == session.NotRunning, joiner.Namespace == "":
		leader = checks.Fail
	}
	findings := checks.Cluster{
		Client: env.Kube, Clock: env.Clock, Namespace: joiner.Namespace, Leader: leader, Doubt: joiner.Warning,
		Snapshot: joiner.Snapshot, SnapshotErr: joiner.SnapshotErr,
	}.Examine(ctx)
	return findings, ctx.Err()
}

func show(p *output.Printer, findings []checks.Finding) error {
	const indent = len("Unknown  device-plugin ")
	for _, f := range findings {
		paint := output.Yellow
		switch f.Status {
		case checks.Pass:
			paint = output.Green
		case checks.Fail:
			paint = output.Red
		case checks.Skipped:
			paint = output.Plain
		}
		p.Line(paint(fmt.Sprintf("%-8s", f.Status)), output.Plainf("%-14s", f.Check), output.Plain(f.Message))
		if f.Remedy != "" {
			p.Linef("%*s Remedy: %s", indent, "", f.Remedy)
		}
	}
	return p.Err()
}

func exit(findings []checks.Finding, strict bool) error {
	has := func(status checks.Status) bool {
		return slices.ContainsFunc(findings, func(f checks.Finding) bool { return f.Status == status })
	}
	switch {
	case has(checks.Fail), strict && has(checks.Warn):
		return session.Exit(session.ExitAttention)
	case has(checks.Unknown):
		return session.Exit(session.ExitError)
	default:
		return nil
	}
}
