// Command kubectl-joiner is Joiner's kubectl plug-in.
package main

import (
	"os"

	"github.com/joiner-dev/joiner/pkg/cli"
)

func main() { os.Exit(cli.Main()) }
