package libvirtd

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func namespaces(callerNetwork bool) *syscall.SysProcAttr {
	flags := uintptr(unix.CLONE_NEWNS | unix.CLONE_NEWPID)
	if !callerNetwork {
		flags |= unix.CLONE_NEWNET
	}
	return &syscall.SysProcAttr{Cloneflags: flags, Setsid: true}
}
