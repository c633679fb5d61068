package main

import (
	"cmp"
	"flag"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/cli"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
	"github.com/joiner-dev/joiner/pkg/operator"
)

func controllerFlags(p *page) error {
	p.block("[Settings](../settings.md) says how to set them. A flag with no default here is empty, zero or false.")
	p.table("Flag", "Type", "Default", "Meaning")
	operator.Flags().VisitAll(func(f *flag.Flag) {
		kind, usage := flag.UnquoteUsage(f)
		// The flag package names no type for a bool, and says "value" for a type of our own.
		if kind = cmp.Or(kind, "bool"); kind == "value" {
			kind = "string"
		}
		value := f.DefValue
		if kind != "string" && slices.Contains([]string{"0", "0s", "false"}, value) {
			value = ""
		}
		p.row(code("--"+f.Name), kind, code(value), prose(usage))
	})
	return nil
}

func pluginCommands(p *page) error {
	writeCommand(p, commands.NewRoot(session.NewEnv(genericiooptions.NewTestIOStreamsDiscard())))
	return nil
}

func sandboxCommands(p *page) error {
	writeCommand(p, cli.New())
	return nil
}

// writeCommand writes the help of a command, and then that of each command below it.
func writeCommand(p *page, cmd *cobra.Command) {
	// The list is taken first, so that the commands that cobra adds get no section.
	below := slices.Clone(cmd.Commands())
	// Cobra adds its own commands and flags only when a command runs.
	if !cmd.HasParent() {
		cmd.InitDefaultHelpCmd()
		cmd.InitDefaultCompletionCmd()
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	// The usage ends with the inherited flags and a hint about --help. Neither is worth repeating in each section.
	usage, _, _ := strings.Cut(cmd.UsageString(), "\n\nGlobal Flags:")
	usage, _, _ = strings.Cut(usage, "\n\nUse \"")
	p.block("## " + cmd.CommandPath())
	p.block("```text\n" + strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)) + "\n\n" + strings.TrimSpace(usage) + "\n```")
	for _, sub := range below {
		if sub.IsAvailableCommand() {
			writeCommand(p, sub)
		}
	}
}

// metricsTable lists every metric, because this program links the whole controller for the sake of its flags.
func metricsTable(p *page) error {
	p.block("Joiner's own, beside Karpenter's and controller-runtime's. [Monitoring](../monitoring.md) says how to read them.")
	p.table("Metric", "Type", "Labels", "Meaning")
	slices.SortFunc(metricdef.All, func(a, b metricdef.Definition) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range metricdef.All {
		p.row(code(m.Name), m.Type, code(m.Labels...), prose(m.Help))
	}
	return nil
}
