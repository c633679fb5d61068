// Command joiner-sandbox runs a local cluster to try, test and measure Joiner on. It may import only pkg/sandbox.
package main

import (
	"os"

	"github.com/joiner-dev/joiner/pkg/sandbox"
)

func main() { os.Exit(sandbox.Main()) }
