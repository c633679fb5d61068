package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/joiner-dev/joiner/pkg/internal/dev/netns"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// SuperviseCommand is the hidden subcommand that must call Supervise.
const SuperviseCommand = "supervise"

// replyFD is the file descriptor on which the supervisor replies to the request that it reads from standard input.
// The supervisor then keeps reading its input, and shuts down when that closes, unless Detach has sent one more
// value. So if the parent dies before it detaches, even by kill -9, nothing is left running.
const replyFD = 3

// outsideFD is the file descriptor of the parent's network namespace, for a supervisor that runs in its own.
const outsideFD = 4

type request struct {
	Options Options
	// Binaries is the folder of Kubernetes' binaries.
	Binaries string
	// Kubeadm is the path of kubeadm, which only the libvirt back end needs.
	Kubeadm string
}

type reply struct {
	Error string
}

// Sandbox is a running sandbox that ends with this process, unless it is detached.
type Sandbox struct {
	dir        workdir.Dir
	supervisor *exec.Cmd
	stdin      io.WriteCloser
}

// Up starts a sandbox, and returns once all of it is ready. If it fails, nothing is left running.
func Up(ctx context.Context, opts Options, progress io.Writer) (*Sandbox, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if opts.ControllerBinary, err = findController(opts.ControllerBinary, self); err != nil {
		return nil, err
	}
	req := request{Options: opts}
	if req.Binaries, err = kubebin.Find(ctx, progress); err != nil {
		return nil, err
	}
	if opts.Backend == Libvirt {
		if req.Kubeadm, err = kubebin.FindKubeadm(ctx, req.Binaries, progress); err != nil {
			return nil, err
		}
	}
	s, replies, err := spawn(self, opts)
	if err != nil {
		return nil, fmt.Errorf("starting the supervisor: %w", err)
	}
	defer replies.Close()

	defer context.AfterFunc(ctx, func() { _ = replies.Close() })()
	var answer reply
	err = json.NewEncoder(s.stdin).Encode(req)
	if err == nil {
		err = json.NewDecoder(replies).Decode(&answer)
	}
	if err == nil && answer.Error == "" {
		return s, nil
	}

	s.Stop()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the supervisor ended (%s)%s", s.supervisor.ProcessState, process.Tail(opts.Dir.Log(supervisorLog), 0))
	}
	return nil, errors.New(answer.Error)
}

func spawn(self string, opts Options) (*Sandbox, *os.File, error) {
	replies, replyEnd, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer replyEnd.Close()

	// The directory is an argument only so that ps tells sandboxes apart.
	cmd := exec.Command(self, SuperviseCommand, "--dir", string(opts.Dir))
	cmd.ExtraFiles = []*os.File{replyEnd}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // A new session does not get the terminal's signals.
	if opts.Backend == Libvirt {
		outside, err := netns.Isolate(cmd)
		if err != nil {
			return nil, nil, errors.Join(err, replies.Close())
		}
		defer outside.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, outside)
	}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, nil, errors.Join(err, replies.Close())
	}
	return &Sandbox{dir: opts.Dir, supervisor: cmd, stdin: stdin}, replies, nil
}

// Detach lets the sandbox outlive this process.
func (s *Sandbox) Detach() error {
	if err := json.NewEncoder(s.stdin).Encode("detach"); err != nil {
		return fmt.Errorf("the supervisor has ended%s", process.Tail(s.dir.Log(supervisorLog), 0))
	}
	return s.stdin.Close()
}

// Stop ends a sandbox that was not detached, and returns once its processes are gone.
func (s *Sandbox) Stop() {
	_ = s.stdin.Close()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-s.supervisor.Process.Pid, syscall.SIGKILL) })()
	_ = s.supervisor.Wait() // Any failure has already been reported, or is in the supervisor's log.
}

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
