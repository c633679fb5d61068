//go:build !linux

package netns

import (
	"errors"
	"os"
	"os/exec"
)

// Isolate needs Linux.
func Isolate(*exec.Cmd) (*os.File, error) { return nil, errors.ErrUnsupported }

// Within needs Linux.
func Within[T any](*os.File, func() (T, error)) (none T, _ error) { return none, errors.ErrUnsupported }
