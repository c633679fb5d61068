// Package cli is the root command of kubectl joiner. Each verb has a package of its own.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/cli/doctor"
	"github.com/joiner-dev/joiner/pkg/internal/cli/explain"
	"github.com/joiner-dev/joiner/pkg/internal/cli/instancetypes"
	"github.com/joiner-dev/joiner/pkg/internal/cli/output"
	"github.com/joiner-dev/joiner/pkg/internal/cli/plan"
	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
	"github.com/joiner-dev/joiner/pkg/internal/cli/status"
	"github.com/joiner-dev/joiner/pkg/internal/version"
)

// completer is the name under which kubectl runs a plug-in for completions.
const completer = "kubectl_complete-joiner"

// The libraries' logs would repeat, unescaped, what the commands report.
func init() {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
}

// Run runs a command line, which starts with the program's name, and returns the exit code.
func Run(ctx context.Context, env *plugin.Env, argv []string) int {
	args := argv[1:]
	if strings.TrimSuffix(filepath.Base(argv[0]), ".exe") == completer {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := newRoot(env)
	root.SetArgs(args)
	// Cobra has checked flags and arguments by then, but for these two.
	accepted := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		accepted = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return plugin.ExitOK
	}
	if code, ok := errors.AsType[plugin.Exit](err); ok {
		return int(code)
	}
	if ctx.Err() != nil {
		return plugin.ExitInterrupted
	}
	fmt.Fprintln(env.ErrOut, "error:", output.CleanLines(strings.TrimSpace(err.Error())))
	if _, misused := errors.AsType[*plugin.UsageError](err); misused || !accepted {
		fmt.Fprintf(env.ErrOut, "See '%s --help'.\n", cmd.CommandPath())
		return plugin.ExitUsage
	}
	return plugin.ExitError
}

func newRoot(env *plugin.Env) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-joiner",
		Short: "See what Joiner runs, what it costs, and why something waits",
		Long: `See what Joiner runs, what it costs, and why something waits. It reads the Kubernetes API, and changes nothing.

Exit codes:
  0  all is well
  1  no answer could be given
  2  the command line is wrong
  3  the answer is that something needs your attention
  4  the answer is that something is under way, and needs only time`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl joiner"},
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("kubectl-joiner {{.Version}}\n")
	root.SetIn(env.In)
	root.SetOut(env.Out)
	root.SetErr(env.ErrOut)
	env.AddFlags(root)
	root.AddCommand(status.NewCommand(env), explain.NewCommand(env), instancetypes.NewCommand(env), plan.NewCommand(env), doctor.NewCommand(env))
	return root
}
