//go:build !linux

package process

import "syscall"

// dieWithParent does nothing here: only Linux can kill a child when its parent dies.
func dieWithParent() *syscall.SysProcAttr { return nil }
