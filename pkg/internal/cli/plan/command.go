// Package plan is kubectl joiner plan.
package plan

import (
	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
)

// NewCommand returns the command.
func NewCommand(*plugin.Env) *cobra.Command {
	return &cobra.Command{Use: "plan", Short: "Show which machines workloads would start, and their cost"}
}
