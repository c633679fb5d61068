// Command kubectl-joiner is Joiner's kubectl plug-in. It may import only pkg/cli.
package main

import (
	"os"

	"github.com/joiner-dev/joiner/pkg/cli"
)

func main() { os.Exit(cli.Main()) }
