package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/workdir"
)

// patience is the longest that any one step may take.
const patience = 90 * time.Second

// stage is the sandbox that the story plays on, and the screen.
type stage struct {
	dir     workdir.Dir
	kube    client.Client
	sandbox *control.Client
	out     io.Writer
	began   time.Time
}

func newStage(dir workdir.Dir, out io.Writer) (*stage, error) {
	ctrllog.SetLogger(logr.Discard()) // the screen is the story's
	sandbox, err := control.Connect(dir)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	kube, err := client.New(config, client.Options{})
	if err != nil {
		return nil, err
	}
	return &stage{dir: dir, kube: kube, sandbox: sandbox, out: out, began: time.Now()}, nil
}

// say narrates, with the time since the story began.
func (s *stage) say(format string, args ...any) {
	fmt.Fprintf(s.out, "[%3.0fs] %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}

// echo shows a command as a user would type it.
func (s *stage) echo(command string) { s.quote("$ " + command) }

func (s *stage) quote(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(s.out, "       "+strings.TrimSuffix(line, "\n"))
	}
}

// kubectl shows a command and its real output.
func (s *stage) kubectl(ctx context.Context, stdin string, args ...string) error {
	s.echo("kubectl " + strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, s.dir.Kubectl(), args...)
	cmd.Env = []string{"KUBECONFIG=" + s.dir.Kubeconfig()} // none of the user's clusters or preferences
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	s.quote(string(output))
	if err != nil {
		return fmt.Errorf("kubectl %s: %w", args[0], err)
	}
	return nil
}

func (s *stage) create(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := s.kube.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// until polls check until it passes, and gives up early if the controller has died.
func (s *stage) until(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		if last = check(ctx); last == nil {
			return true, nil
		}
		return false, s.controllerRunning(ctx)
	})
	if err != nil {
		return fmt.Errorf("waiting for %s (%w): %w", what, last, err)
	}
	return nil
}
