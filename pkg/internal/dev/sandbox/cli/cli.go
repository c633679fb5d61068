// Package cli is the command line of joiner-sandbox. It may import the other packages of dev, and shared/kube.
package cli

import (
	"context"
	"encoding/json"
	"time"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
)

const dirFlag = "dir"

// New returns the root command. The command does not print errors, so the caller must.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "joiner-sandbox",
		Short: "A local cluster to try, test and measure Joiner on",
		Long: `The sandbox runs the real joiner binary against a real Kubernetes control plane and an
emulated Azure, or a private libvirtd. It needs no account, and listens on loopback only.`,
		Example: `  joiner-sandbox demo
  joiner-sandbox up --fast && .sandbox/bin/kubectl get nodes`,
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("joiner-sandbox {{.Version}}\n")
	root.PersistentFlags().String(dirFlag, ".sandbox", "the sandbox's `directory`")
	root.AddCommand(
		upCommand(), downCommand(), demoCommand(), superviseCommand(),
		query("status", "Print the sandbox's addresses and the controller's state, as JSON", (*control.Client).Status),
		query("machines", "Print what exists on the platform, system pool aside, as JSON", (*control.Client).Machines),
		query("calls", "Print the platform calls so far, as JSON", (*control.Client).Calls),
		controllerCommand(), apiServerCommand(), faultCommand(),
	)
	return root
}

func controllerCommand() *cobra.Command {
	return group("controller", "Kill, stop or start the controller, or add a standby",
		action("kill", "Send the leader SIGKILL, and return once it is dead", (*control.Client).KillController),
		action("stop", "Send the leader SIGTERM, and fail unless it exits cleanly", (*control.Client).StopController),
		starter("start", "Start the controller unless a replica runs, and return once it leads", (*control.Client).StartController),
		starter("standby", "Start a second replica, and return once it is ready to take over", (*control.Client).StartStandby),
	)
}

// starter returns a command that starts a replica of the controller, and takes --controller-arg.
func starter(use, short string, start func(*control.Client, context.Context, ...string) error) *cobra.Command {
	var args []string
	cmd := action(use, short, func(client *control.Client, ctx context.Context) error { return start(client, ctx, args...) })
	cmd.Flags().StringArrayVar(&args, "controller-arg", nil, "an `argument` for this run alone, after those of up; repeatable")
	return cmd
}

func apiServerCommand() *cobra.Command {
	var downtime time.Duration
	restart := action("restart", "Send SIGKILL, and return once a new API server is ready on the same etcd",
		func(client *control.Client, ctx context.Context) error { return client.RestartAPIServer(ctx, downtime) })
	restart.Flags().DurationVar(&downtime, "downtime", 0, "how long to wait before the new one starts")
	return group("apiserver", "Restart the API server", restart)
}

// group returns a command that only holds subcommands.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		// Without Args and RunE, cobra would answer a misspelt subcommand with help and exit code 0.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// query returns a command that asks the supervisor something, and prints the answer as JSON.
func query[T any](use, short string, ask func(*control.Client, context.Context) (T, error)) *cobra.Command {
	var cmd *cobra.Command
	cmd = action(use, short, func(client *control.Client, ctx context.Context) error {
		answer, err := ask(client, ctx)
		if err != nil {
			return err
		}
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		return out.Encode(answer)
	})
	return cmd
}

// action returns a command that sends the supervisor a request, and prints nothing if it succeeds.
func action(use, short string, do func(*control.Client, context.Context) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		return do(client, cmd.Context())
	}}
}

func connect(cmd *cobra.Command) (*control.Client, error) {
	dir, err := dirOf(cmd)
	if err != nil {
		return nil, err
	}
	return control.Connect(dir)
}

func dirOf(cmd *cobra.Command) (workdir.Dir, error) {
	return workdir.New(cmd.Flag(dirFlag).Value.String())
}
