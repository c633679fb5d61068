// Package cli is the command line of joiner-sandbox. It may import the other packages of dev, and shared/kube.
package cli

import (
	"encoding/json"
	"path"
	"strings"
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
		request("status", "Print the sandbox's addresses and the controller's state, as JSON", nil),
		request("machines", "Print what exists on the platform, system pool aside, as JSON", nil),
		request("calls", "Print the platform calls so far, as JSON", nil),
		controllerCommand(), apiServerCommand(), faultCommand(),
	)
	return root
}

func controllerCommand() *cobra.Command {
	return group("controller", "Kill, stop or start the controller, or add a standby",
		request("kill", "Send the leader SIGKILL, and return once it is dead", nil),
		request("stop", "Send the leader SIGTERM, and fail unless it exits cleanly", nil),
		starter("start", "Start the controller unless a replica runs, and return once it leads"),
		starter("standby", "Start a second replica, and return once it is ready to take over"),
	)
}

// starter returns a command that starts a replica of the controller, and takes --controller-arg.
func starter(use, short string) *cobra.Command {
	var args []string
	cmd := request(use, short, &args)
	cmd.Flags().StringArrayVar(&args, "controller-arg", nil, "an `argument` for this run alone, after those of up; repeatable")
	return cmd
}

func apiServerCommand() *cobra.Command {
	var downtime time.Duration
	restart := request("restart", "Send SIGKILL, and return once a new API server is ready on the same etcd", &downtime)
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

// request returns a command that sends the supervisor the request of its own name, and prints the answer, if there is one, as JSON.
func request(use, short string, body any) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		var answer json.RawMessage
		if err := client.Do(cmd.Context(), path.Join(strings.Fields(cmd.CommandPath())[1:]...), body, &answer); err != nil || len(answer) == 0 {
			return err
		}
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		return out.Encode(answer)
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
