// Package doctor is kubectl joiner doctor, which checks an installation through the Kubernetes API alone.
// It may import the plug-in's other packages and those below them, but nothing of the controller.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// report is the output of -o json and -o yaml.
type report struct {
	Findings []Finding `json:"findings"`
}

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

func examine(ctx context.Context, env *session.Env) ([]Finding, error) {
	joiner, err := env.Joiner(ctx)
	if err != nil {
		return nil, err
	}
	if joiner.Namespace == "" {
		joiner.Liveness = session.NotRunning
	}
	findings := cluster{Client: env.Kube, Clock: env.Clock, Joiner: joiner}.examine(ctx)
	return findings, ctx.Err()
}

func show(p *output.Printer, findings []Finding) error {
	const indent = len("Unknown  device-plugin ")
	for _, f := range findings {
		paint := output.Yellow
		switch f.Status {
		case Pass:
			paint = output.Green
		case Fail:
			paint = output.Red
		case Skipped:
			paint = output.Plain
		}
		p.Line(paint(fmt.Sprintf("%-8s", f.Status)), output.Plainf("%-14s", f.Check), output.Plain(f.Message))
		if f.Remedy != "" {
			p.Linef("%*s Remedy: %s", indent, "", f.Remedy)
		}
	}
	return p.Err()
}

func exit(findings []Finding, strict bool) error {
	has := func(status Status) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == status })
	}
	switch {
	case has(Fail), strict && has(Warn):
		return session.Exit(session.ExitAttention)
	case has(Unknown):
		return session.Exit(session.ExitError)
	default:
		return nil
	}
}
