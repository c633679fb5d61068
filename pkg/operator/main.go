// Package operator is the Joiner controller: its settings, and the wiring of all its parts.
// It may import all of pkg/internal but plugin and dev, and is the only package that imports a back end.
package operator

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
)

// Main runs the controller until SIGINT or SIGTERM, and returns the exit code: 2 for a bad setting, 1 for any other failure.
func Main(args []string) int {
	o, err := parseOptions(args, os.Stdout)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return fail(2, err)
	case o.version:
		fmt.Println("joiner", version.Version)
		return 0
	}
	if err := run(signals.SetupSignalHandler(), o); err != nil {
		return fail(1, err)
	}
	return 0
}

func fail(code int, err error) int {
	fmt.Fprintln(os.Stderr, "joiner:", strings.Join(strings.Fields(err.Error()), " "))
	return code
}
