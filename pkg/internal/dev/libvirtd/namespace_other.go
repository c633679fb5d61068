//go:build !linux

package libvirtd

import (
	"errors"
	"net"
	"syscall"
)

func namespaces(bool) *syscall.SysProcAttr { return nil }

func dialBeside(int, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
