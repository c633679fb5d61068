package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// stage is the sandbox that the story plays on, and the screen.
type stage struct {
	dir     workdir.Dir
	kube    client.Client
	sandbox *control.Client
	out     io.Writer
	began   time.Time
	// patience is the longest that any one step may take.
	patience time.Duration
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
	return &stage{dir: dir, kube: kube, sandbox: sandbox, out: out, began: time.Now(), patience: 90 * time.Second}, nil
}

type chapter struct {
	title string
	tell  func(context.Context) error
}

func (s *stage) tell(ctx context.Context, chapters []chapter) error {
	for i, chapter := range chapters {
		fmt.Fprintf(s.out, "\n== %d. %s\n", i+1, chapter.title)
		if err := chapter.tell(ctx); err != nil {
			return fmt.Errorf("%w%s", err, process.Tail(s.dir.ControllerLog(), 0))
		}
	}
	return nil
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
	return s.run(stdin, exec.CommandContext(ctx, s.dir.Kubectl(), args...))
}

func (s *stage) run(stdin string, cmd *exec.Cmd) error {
	name := filepath.Base(cmd.Path)
	s.echo(name + " " + strings.Join(cmd.Args[1:], " "))
	cmd.Env = append(cmd.Env, "KUBECONFIG="+s.dir.Kubeconfig()) // none of the user's clusters or preferences
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	s.quote(string(output))
	if err != nil {
		return fmt.Errorf("%s %s: %w", name, cmd.Args[1], err)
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
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, s.patience, true, func(context.Context) (bool, error) {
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
