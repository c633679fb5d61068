// Command joiner is the Joiner controller. It may import only pkg/operator.
package main

import (
	"os"

	"github.com/joiner-dev/joiner/pkg/operator"
)

func main() {
	os.Exit(operator.Main(os.Args[1:]))
}
