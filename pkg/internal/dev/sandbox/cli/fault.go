package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func faultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fault KIND [key=value...]",
		Short:   "Inject a fault until it is cleared",
		Long:    "Inject a fault until it is cleared.\n\n" + azuresim.FaultUsage(),
		Example: "  joiner-sandbox fault sold-out size=Standard_NC4as_T4_v3\n  joiner-sandbox fault clear",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, settings, err := parseFault(args)
			if err != nil {
				return err
			}
			client, err := connect(cmd)
			if err != nil {
				return err
			}
			return client.Inject(cmd.Context(), kind, settings)
		},
	}
	cmd.AddCommand(request("clear", "End every fault", nil))
	return cmd
}

func parseFault(args []string) (kind string, settings map[string]string, _ error) {
	if len(args) == 0 {
		return "", nil, errors.New(`name a fault: "joiner-sandbox fault --help" lists them`)
	}
	settings = map[string]string{}
	for _, arg := range args[1:] {
		key, value, ok := strings.Cut(arg, "=")
		if !ok || key == "" {
			return "", nil, fmt.Errorf("%q is not of the form key=value", arg)
		}
		if _, twice := settings[key]; twice {
			return "", nil, fmt.Errorf("%s is given twice", key)
		}
		settings[key] = value
	}
	return args[0], settings, nil
}
