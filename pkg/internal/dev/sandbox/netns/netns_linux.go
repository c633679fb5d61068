package netns

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
)

const current = "/proc/thread-self/ns/net"

// Isolate makes cmd, which must have a SysProcAttr, start in an empty namespace. It returns the caller's.
func Isolate(cmd *exec.Cmd) (*os.File, error) {
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	return os.Open(current)
}

func listenIn(namespace *os.File) (net.Listener, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(current)
	if err != nil {
		return nil, err
	}
	defer home.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	listener, err := process.Listen()
	if stuck := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); stuck != nil {
		runtime.LockOSThread() // once more than is undone, so that no other goroutine gets this thread
		return nil, errors.Join(err, stuck)
	}
	return listener, err
}
