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

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/netns"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// SuperviseCommand is the hidden subcommand that must call Supervise.
const SuperviseCommand = "supervise"

// The supervisor reads a request from its standard input and writes a reply to replyFD. Its input
// is then a tether: unless one more value arrives, the end of the input ends the sandbox. So a
// parent that dies half-way, even by kill -9, leaves nothing behind.
const replyFD = 3

// outsideFD is its parent's network namespace, for a supervisor that has its own.
const outsideFD = 4

type request struct {
	Options Options
	// Binaries is the folder of Kubernetes' binaries.
	Binaries string
	// Kubeadm is that binary's path, with the libvirt back end.
	Kubeadm string
}

type reply struct {
	Error string
}

// Sandbox is a running sandbox that ends with this process, unless it is detached.
type Sandbox struct {
	dir        workdir.Dir
	supervisor *exec.Cmd
	tether     io.WriteCloser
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
	err = json.NewEncoder(s.tether).Encode(req)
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
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of the terminal's reach
	if opts.Backend == Libvirt {
		outside, err := netns.Isolate(cmd)
		if err != nil {
			return nil, nil, errors.Join(err, replies.Close())
		}
		defer outside.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, outside)
	}
	tether, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, nil, errors.Join(err, replies.Close())
	}
	return &Sandbox{dir: opts.Dir, supervisor: cmd, tether: tether}, replies, nil
}

// Detach lets the sandbox outlive this process.
func (s *Sandbox) Detach() error {
	if err := json.NewEncoder(s.tether).Encode("detach"); err != nil {
		return fmt.Errorf("the supervisor has ended%s", process.Tail(s.dir.Log(supervisorLog), 0))
	}
	return s.tether.Close()
}

// Stop ends a sandbox that was not detached, and returns once its processes are gone.
func (s *Sandbox) Stop() {
	_ = s.tether.Close()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-s.supervisor.Process.Pid, syscall.SIGKILL) })()
	_ = s.supervisor.Wait() // a failure has been reported already, or is in its log
}
