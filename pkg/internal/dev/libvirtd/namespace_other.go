//go:build !linux

package libvirtd

import "syscall"

func namespaces(bool) *syscall.SysProcAttr { return nil }
