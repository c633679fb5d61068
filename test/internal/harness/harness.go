// Package harness runs end-to-end tests on sandboxes, through the built binaries as a user would. It may import only pkg/apis.
//
//	func TestPodRuns(t *testing.T) {
//		t.Parallel()
//		sb := harness.Start(t)
//		sb.Create(harness.NodeClass("default"), harness.NodePool("general"), harness.Pod("web"))
//		sb.Eventually("the pod runs", time.Minute, sb.PodsRunning("web"))
//	}
//
// A method with no error result fails the test instead, so call it on the test's goroutine.
package harness

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// starting limits how many sandboxes start at once. Starting takes far more CPU than running, and
// would make the other tests miss their deadlines.
var starting = make(chan struct{}, 2)

func init() { ctrllog.SetLogger(logr.Discard()) }

// Sandbox is a running sandbox that belongs to one test.
type Sandbox struct {
	// Client has administrator rights and no cache, and knows the types of Kubernetes, Karpenter and Joiner.
	Client client.Client
	// Dir is the sandbox's --dir.
	Dir        string
	Kubeconfig string
	// Mode is the AKS mode that the sandbox started in.
	Mode string

	t      testing.TB
	binary string

	excusedLog, excusedExits int
	// excusedLines has pairs for a strings.Replacer that removes excused lines from the log.
	excusedLines []string
}

type config struct {
	dir   string
	mode  string
	slow  bool
	flags []string
}

// Option changes how a sandbox starts.
type Option func(*config)

// UpFlags passes flags to "joiner-sandbox up".
func UpFlags(flags ...string) Option {
	return func(c *config) { c.flags = append(c.flags, flags...) }
}

// BootDelay sets the time from an accepted create to a registered Node.
func BootDelay(d time.Duration) Option { return UpFlags("--boot-delay=" + d.String()) }

// ControllerArgs passes arguments to the controller. They override those of --fast.
func ControllerArgs(args ...string) Option {
	return func(c *config) {
		for _, arg := range args {
			c.flags = append(c.flags, "--controller-arg="+arg)
		}
	}
}

// The modes of the AKS back end.
const (
	Pools    = "pools"
	Machines = "machines"
)

// Mode forces the AKS mode. Without this option, the mode is JOINER_MODE, or pools if that is empty.
func Mode(mode string) Option { return func(c *config) { c.mode = mode } }

// DefaultMode sets the AKS mode for runs that leave JOINER_MODE empty.
func DefaultMode(mode string) Option { return Mode(ModeOr(mode)) }

// ModeOr returns the AKS mode that JOINER_MODE forces, or else the given one.
func ModeOr(mode string) string { return cmp.Or(os.Getenv("JOINER_MODE"), mode) }

// RealTimers runs the controller with its default timers, by leaving out --fast.
func RealTimers() Option { return func(c *config) { c.slow = true } }

// InDir picks the sandbox's directory.
func InDir(dir string) Option { return func(c *config) { c.dir = dir } }

// Start brings up a sandbox that goes down when the test ends. The test fails if the controller panicked, crashed
// or was denied a permission. If the test fails, its log shows the cluster's state.
func Start(t testing.TB, options ...Option) *Sandbox {
	t.Helper()
	if testing.Short() {
		t.Skip("a sandbox is too slow for -short")
	}
	var c config
	for _, option := range options {
		option(&c)
	}
	if c.dir == "" {
		c.dir = t.TempDir()
	}
	if !c.slow {
		c.flags = append(c.flags, "--fast")
	}
	if c.mode == "" && !slices.ContainsFunc(c.flags, func(flag string) bool { return strings.HasPrefix(flag, "--backend") }) {
		DefaultMode(Pools)(&c)
	}
	if c.mode != "" {
		c.flags = slices.Insert(c.flags, 0, "--mode="+c.mode)
	}
	s := &Sandbox{Mode: c.mode, Dir: c.dir, Kubeconfig: filepath.Join(c.dir, "kubeconfig"), t: t, binary: Binary(t, "joiner-sandbox")}

	DownAtEnd(t, s.Dir)
	starting <- struct{}{}
	_, err := s.TryCLI(append([]string{"up"}, c.flags...)...)
	<-starting
	s.must(err)
	t.Cleanup(s.review)

	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig)
	s.must(err)
	config.QPS, config.Timeout = -1, time.Minute
	s.Client, err = client.New(config, client.Options{})
	s.must(err)
	return s
}

// DownAtEnd stops the sandbox in dir when the test ends. Go runs no cleanups after a timeout or Ctrl-C, so a
// separate shell does the job as soon as its pipe from this process closes.
func DownAtEnd(t testing.TB, dir string) {
	t.Helper()
	watchdog := exec.Command("sh", "-c", `read -r _; exec "$0" down --dir "$1"`, Binary(t, "joiner-sandbox"), dir)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = pipe.Close()
		if err := watchdog.Wait(); err != nil {
			t.Errorf("joiner-sandbox down: %v", err)
		}
	})
}

func (s *Sandbox) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
