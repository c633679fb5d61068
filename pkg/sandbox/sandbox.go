// Package sandbox is the entry point of joiner-sandbox, a local cluster to try, test and measure Joiner on. It may
// import pkg/internal/dev and the version package.
package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/cli"
)

// Main runs the command line in os.Args, and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err := cli.New().ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "joiner-sandbox: interrupted")
		return 130
	}
	fmt.Fprintln(os.Stderr, "joiner-sandbox:", err)
	return 1
}
