package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	kwoklog "sigs.k8s.io/kwok/pkg/log"
)

const supervisorLog = "supervisor"

// Supervise is the main function of the supervisor, the process that Up starts. See replyFD for how the two communicate.
func Supervise(ctx context.Context) error {
	syscall.CloseOnExec(replyFD)
	stdin := json.NewDecoder(os.Stdin)
	var req request
	if err := stdin.Decode(&req); err != nil {
		return fmt.Errorf("this subcommand is for \"up\" to run: %w", err)
	}

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		var detach string
		if stdin.Decode(&detach) != nil {
			end(errors.New("the command that started the sandbox has ended"))
		}
	}()

	replies := json.NewEncoder(os.NewFile(replyFD, "reply"))
	// Encoding a reply fails only if Up's process has gone, so those errors are ignored.
	err := supervise(ctx, end, req, func() { _ = replies.Encode(reply{}) })
	if err != nil {
		_ = replies.Encode(reply{Error: err.Error()})
	}
	return err
}

// supervise runs a sandbox until ctx ends. It returns an error only if the sandbox never became ready.
func supervise(ctx context.Context, end context.CancelCauseFunc, req request, ready func()) error {
	opts := req.Options
	// Build the platform first, so that bad options are refused before the directory is touched.
	c := &cluster{opts: opts, binaries: req.Binaries, onExit: end}
	var err error
	if opts.Backend == Libvirt {
		c.platform, err = newHypervisor(c, req.Kubeadm)
	} else {
		c.platform, err = newAzure(c)
	}
	if err != nil {
		return err
	}

	lock, err := opts.Dir.Lock()
	if err != nil {
		return err
	}
	defer func() {
		if !lock.DirRemoved() { // If it was removed, the path may belong to another sandbox by now.
			_ = os.RemoveAll(opts.Dir.Run())
		}
		_ = lock.Release()
	}()
	go wait.Until(func() {
		if lock.DirRemoved() {
			end(errors.New("the sandbox's directory was removed"))
		}
	}, time.Second, ctx.Done())

	if ctx, err = logTo(ctx, opts.Dir.Log(supervisorLog)); err != nil {
		return err
	}
	defer c.stop()
	if err := c.start(ctx); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx) // The cause names the part that died, which says more than the failed wait.
		}
		return err
	}
	slog.Info("ready")
	ready()
	<-ctx.Done()
	slog.Info("stopping", "cause", context.Cause(ctx))
	return nil
}

// logTo redirects standard error to a file, which also captures panics and every library's log.
func logTo(ctx context.Context, path string) (context.Context, error) {
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := unix.Dup2(int(log.Fd()), unix.Stderr); err != nil {
		return nil, err
	}
	ctrllog.SetLogger(klog.Background())
	return kwoklog.NewContext(ctx, kwoklog.NewLogger(os.Stderr, kwoklog.LevelWarn)), nil
}
