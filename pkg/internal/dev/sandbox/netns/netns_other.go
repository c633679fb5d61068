//go:build !linux

package netns

import (
	"errors"
	"net"
	"os"
	"os/exec"
)

// Isolate needs Linux.
func Isolate(*exec.Cmd) (*os.File, error) { return nil, errors.ErrUnsupported }

func listenIn(*os.File) (net.Listener, error) { return nil, errors.ErrUnsupported }
