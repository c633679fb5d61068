package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/demo"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

func demoCommand() *cobra.Command {
	opts := sandbox.DefaultOptions()
	opts.Fast = true
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch Joiner start, price, replace and remove machines",
		Long: `Start a sandbox, tell a story on it, and stop it.

Without --dir the demo works in a temporary directory, and removes it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, temporary := cmd.Flag(dirFlag).Value.String(), !cmd.Flag(dirFlag).Changed
			var err error
			if temporary {
				if path, err = os.MkdirTemp("", "joiner-demo-"); err != nil {
					return err
				}
			}
			if opts.Dir, err = workdir.New(path); err != nil {
				return err
			}
			kept, err := runDemo(cmd, opts, keep)
			if temporary && !kept {
				_ = os.RemoveAll(path) // A failed clean-up should not hide the demo's result.
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the sandbox running at the end")
	addSharedFlags(cmd, &opts)
	return cmd
}

func runDemo(cmd *cobra.Command, opts sandbox.Options, keep bool) (kept bool, _ error) {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	run, platform := demo.Run, "an emulated Azure"
	if opts.Backend == sandbox.Libvirt {
		run, platform = demo.RunVM, "a real libvirtd"
	}
	fmt.Fprintf(out, "Starting a real Kubernetes control plane, the real joiner binary and %s...\n", platform)
	running, err := sandbox.Up(ctx, opts, cmd.ErrOrStderr())
	if err != nil {
		return false, err
	}
	err = run(ctx, opts.Dir, out)
	// --keep also keeps the sandbox after a failed demo, for debugging, but not after Ctrl-C.
	if !keep || ctx.Err() != nil {
		running.Stop()
		fmt.Fprintln(out, "\nThe sandbox is down.")
		return false, err
	}
	if err := running.Detach(); err != nil {
		return false, err
	}
	fmt.Fprintln(out)
	printUsage(out, opts)
	return true, err
}
