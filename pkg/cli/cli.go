// Package cli is the entry point of kubectl-joiner, the kubectl plug-in. It may import plugin.
package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// Main runs the command line in os.Args, and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return commands.Run(ctx, session.NewEnv(genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}), os.Args)
}
