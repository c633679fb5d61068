package netns

import (
	"errors"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

const current = "/proc/thread-self/ns/net"

// Isolate makes cmd, which must have a SysProcAttr, start in an empty network namespace. It returns the caller's namespace.
func Isolate(cmd *exec.Cmd) (*os.File, error) {
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	return os.Open(current)
}

// Within calls open with the thread switched to another network namespace. A socket that it opens stays in that namespace.
func Within[T any](namespace *os.File, open func() (T, error)) (none T, _ error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	original, err := os.Open(current)
	if err != nil {
		return none, err
	}
	defer original.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return none, err
	}
	socket, err := open()
	if stuck := unix.Setns(int(original.Fd()), unix.CLONE_NEWNET); stuck != nil {
		runtime.LockOSThread() // This second lock is never undone, so no other goroutine runs in the wrong namespace.
		return none, errors.Join(err, stuck)
	}
	return socket, err
}
