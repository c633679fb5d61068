package sandbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

const (
	// stopGrace is how long a supervisor has to stop its children before its whole process group is killed.
	stopGrace = 20 * time.Second
	// reapGrace is how long Down waits for init to reap the dead supervisor. It is short, because a container's init may never do so.
	reapGrace = 2 * time.Second
)

// Down ends the sandbox in a directory, and reports whether there was one.
func Down(ctx context.Context, dir workdir.Dir) (bool, error) {
	pid, err := dir.Holder()
	if err != nil || pid == 0 {
		return false, err
	}
	signalAndWait := func(target int, signal syscall.Signal) error {
		if err := syscall.Kill(target, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
		return poll(ctx, stopGrace, func(context.Context) (bool, error) {
			holder, err := dir.Holder()
			return holder != pid, err
		})
	}
	err = signalAndWait(pid, syscall.SIGTERM)
	if errors.Is(err, context.DeadlineExceeded) {
		// The supervisor still holds the lock, so its PID cannot have been reused, and killing its process group is safe.
		err = signalAndWait(-pid, syscall.SIGKILL)
	}
	if err != nil {
		return true, fmt.Errorf("stopping the supervisor, process %d: %w", pid, err)
	}
	_ = poll(ctx, reapGrace, func(context.Context) (bool, error) { return syscall.Kill(pid, 0) != nil, nil })
	return true, nil
}

func poll(ctx context.Context, timeout time.Duration, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, timeout, true, done)
}
