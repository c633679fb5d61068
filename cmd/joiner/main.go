// Command joiner is the Joiner controller.
package main

import (
	"os"

	"github.com/joiner-dev/joiner/pkg/operator"
)

func main() {
	os.Exit(operator.Main(os.Args[1:]))
}
