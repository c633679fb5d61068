// Package doctor is kubectl joiner doctor.
package doctor

import (
	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
)

// NewCommand returns the command.
func NewCommand(*plugin.Env) *cobra.Command {
	return &cobra.Command{Use: "doctor", Short: "Check that Joiner has all that it needs"}
}
