// Package process runs child processes that log to a file and do not outlive their parent. It may import no package of this module.
package process

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const pollInterval = 100 * time.Millisecond

type Spec struct {
	Path string
	Args []string
	// Env is the child's whole environment.
	Env []string
	// Log is the file that the child's output is appended to.
	Log string
}

// Process is a started child.
type Process struct {
	cmd *exec.Cmd
	log string
	// logStart is where this run's output begins.
	logStart int64
	// exited is cancelled once the child has exited and err is set.
	exited context.Context
	err    error
}

func Start(spec Spec) (*Process, error) {
	log, err := os.OpenFile(spec.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}

	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append([]string{}, spec.Env...) // A nil Env would inherit the whole environment.
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()
	exited, markExited := context.WithCancel(context.Background())
	p := &Process{cmd: cmd, log: spec.Log, logStart: info.Size(), exited: exited}

	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the forking thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer markExited()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", p.name(), err)
	}
	return p, nil
}

func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the child has yet to exit.
func (p *Process) Running() bool { return p.exited.Err() == nil }

// Wait waits for the child to exit, and kills it if ctx ends first. It returns nil only for exit code 0.
func (p *Process) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.Kill)()
	<-p.exited.Done()
	if p.err != nil {
		return p.Failure()
	}
	return nil
}

// Kill sends SIGKILL and returns once the child is dead.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // This fails only if the child is already dead.
	<-p.exited.Done()
}

// Terminate sends SIGTERM, and SIGKILL after grace. It returns nil only if the child exits with code 0 in time.
func (p *Process) Terminate(grace time.Duration) error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	err := p.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("still running %s after SIGTERM: %w", grace, err)
	}
	return err
}

// Failure waits for the child to exit, and describes the exit with the end of its log.
func (p *Process) Failure() error {
	<-p.exited.Done()
	tail := Tail(p.log, p.logStart)
	if strings.Contains(tail, syscall.EADDRINUSE.Error()) {
		return fmt.Errorf("%s: %w%s", p.name(), ErrPortTaken, tail)
	}
	return fmt.Errorf("%s ended (%s)%s", p.name(), p.cmd.ProcessState, tail)
}

// Until polls check until it passes. It gives up as soon as the child exits or ctx ends.
func (p *Process) Until(ctx context.Context, check func(context.Context) error) error {
	// Cancel the check when the child exits. It could hang if another process has taken the child's port.
	checkCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.exited, cancel)()

	for {
		err := check(checkCtx)
		switch {
		case !p.Running():
			return p.Failure()
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("waiting for %s: %w: %w%s", p.name(), context.Cause(ctx), err, Tail(p.log, p.logStart))
		}
		select {
		case <-time.After(pollInterval):
		case <-checkCtx.Done():
		}
	}
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

const (
	tailLines = 15
	tailBytes = 16 << 10
)

// Tail returns the last lines of a log after offset, formatted to be appended to an error message. It returns "" if there are none.
func Tail(path string, offset int64) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return ""
	}
	data, _ := io.ReadAll(io.NewSectionReader(f, max(offset, info.Size()-tailBytes), tailBytes))
	text := strings.TrimSpace(string(data))
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "\nthe end of " + path + ":\n  " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n  ")
}
