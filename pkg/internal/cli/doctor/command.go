// Package doctor is kubectl joiner doctor.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/cli/output"
	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
	"github.com/joiner-dev/joiner/pkg/internal/doctor"
)

// report is the output of -o json and -o yaml.
type report struct {
	Findings []doctor.Finding `json:"findings"`
}

// NewCommand returns the command.
func NewCommand(env *plugin.Env) *cobra.Command {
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

func examine(ctx context.Context, env *plugin.Env) ([]doctor.Finding, error) {
	joiner, err := env.Joiner(ctx)
	if err != nil {
		return nil, err
	}
	leader := doctor.Unknown
	switch {
	case joiner.Liveness == plugin.Running:
		leader = doctor.Pass
	case joiner.Liveness == plugin.NotRunning, joiner.Namespace == "":
		leader = doctor.Fail
	}
	findings := doctor.Cluster{
		Client: env.Kube, Clock: env.Clock, Namespace: joiner.Namespace, Leader: leader, Doubt: joiner.Doubt,
		Snapshot: joiner.Snapshot, SnapshotErr: joiner.SnapshotErr,
	}.Examine(ctx)
	return findings, ctx.Err()
}

func show(p *output.Printer, findings []doctor.Finding) error {
	const indent = len("Unknown  device-plugin ")
	for _, f := range findings {
		paint := output.Yellow
		switch f.Status {
		case doctor.Pass:
			paint = output.Green
		case doctor.Fail:
			paint = output.Red
		case doctor.Skipped:
			paint = output.Plain
		}
		p.Line(paint(fmt.Sprintf("%-8s", f.Status)), output.Plainf("%-14s", f.Check), output.Plain(f.Message))
		if f.Remedy != "" {
			p.Linef("%*s Remedy: %s", indent, "", f.Remedy)
		}
	}
	return p.Err()
}

func exit(findings []doctor.Finding, strict bool) error {
	has := func(status doctor.Status) bool {
		return slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == status })
	}
	switch {
	case has(doctor.Fail), strict && has(doctor.Warn):
		return plugin.Exit(plugin.ExitAttention)
	case has(doctor.Unknown):
		return plugin.Exit(plugin.ExitError)
	default:
		return nil
	}
}
