package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/sandbox/process"
)

const (
	leaseName = "joiner"
	// terminationGrace is a pod's default.
	terminationGrace = 30 * time.Second
	// closeGrace is enough for an orderly exit, without holding up "down".
	closeGrace = 3 * time.Second
)

// controller runs the joiner binary. A run that ends by itself is not restarted, so that it shows.
type controller struct {
	opts   Options
	access access
	kube   client.Client

	// busy admits one command at a time, and guards identity and closed.
	busy sync.Mutex
	// identity is the name under which the last run held the Lease.
	identity string
	closed   bool

	// mu guards what status reads, which must not wait for a command.
	mu      sync.Mutex
	process *process.Process
	ports   ports
	// ending is set once the run has been told to end.
	ending bool
	// crashes counts the earlier runs that ended untold.
	crashes int
}

func newController(opts Options, a access, kube client.Client) *controller {
	return &controller{opts: opts, access: a, kube: kube}
}

// Start returns once the controller leads.
func (c *controller) Start(ctx context.Context) error {
	c.busy.Lock()
	defer c.busy.Unlock()
	if c.closed {
		return errors.New("the sandbox is stopping")
	}
	if c.status().Running {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not leading after %s", startTimeout))
	defer cancel()

	// A restart keeps its ports if it can, so that a scraper need not look them up again.
	if c.ports != (ports{}) {
		if err := c.run(ctx, c.ports); !errors.Is(err, process.ErrPortTaken) {
			return err
		}
	}
	return process.WithFreeAddrs(2, func(addrs []netip.AddrPort) error {
		return c.run(ctx, ports{metrics: addrs[0], health: addrs[1]})
	})
}

func (c *controller) run(ctx context.Context, p ports) error {
	lease, previous, err := c.lease(ctx)
	if err != nil {
		return err
	}
	// The last run is known to be dead, so there is no need to wait for its Lease to expire.
	if previous != "" && previous == c.identity {
		err := c.kube.Delete(ctx, lease, client.Preconditions{ResourceVersion: &lease.ResourceVersion})
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the dead controller's Lease: %w", err)
		}
	}

	child, err := process.Start(controllerCommand(c.opts, c.access, p))
	if err != nil {
		return err
	}
	err = child.Until(ctx, func(ctx context.Context) error {
		_, holder, err := c.lease(ctx)
		if err != nil {
			return err
		}
		if holder == "" || holder == previous {
			return fmt.Errorf("it does not hold Lease %s/%s", c.access.namespace, leaseName)
		}
		c.identity = holder
		return nil
	})
	if err != nil {
		child.Kill()
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.crashed() {
		c.crashes++
	}
	c.process, c.ports, c.ending = child, p, false
	return nil
}

// lease returns the leader's Lease and its holder, who is empty if there is none.
func (c *controller) lease(ctx context.Context) (*coordinationv1.Lease, string, error) {
	lease := &coordinationv1.Lease{}
	err := c.kube.Get(ctx, client.ObjectKey{Namespace: c.access.namespace, Name: leaseName}, lease)
	return lease, ptr.Deref(lease.Spec.HolderIdentity, ""), client.IgnoreNotFound(err)
}

// waitReady returns once the readiness probe passes.
func (c *controller) waitReady(ctx context.Context) error {
	url := c.status().ReadyURL
	return c.process.Until(ctx, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", url, resp.Status)
		}
		return nil
	})
}

// Kill returns once the controller is dead.
func (c *controller) Kill() {
	c.busy.Lock()
	defer c.busy.Unlock()
	if c.beginEnding() {
		c.process.Kill()
	}
}

// Stop asks the controller to end, and fails unless it does so cleanly.
func (c *controller) Stop() error {
	c.busy.Lock()
	defer c.busy.Unlock()
	if !c.beginEnding() {
		return errors.New("the controller is not running")
	}
	return c.process.Terminate(terminationGrace)
}

// close ends the controller for good.
func (c *controller) close() {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.closed = true
	if c.beginEnding() {
		_ = c.process.Terminate(closeGrace) // however it ends will do
	}
}

// beginEnding reports whether there is a run to end, and notes that its end is no crash.
func (c *controller) beginEnding() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.running() {
		return false
	}
	c.ending = true
	return true
}

func (c *controller) running() bool { return c.process != nil && c.process.Running() }

func (c *controller) crashed() bool { return c.process != nil && !c.running() && !c.ending }

func (c *controller) status() control.ControllerStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := control.ControllerStatus{
		Running:    c.running(),
		Crashes:    c.crashes,
		Namespace:  c.access.namespace,
		Log:        c.opts.Dir.ControllerLog(),
		MetricsURL: "http://" + c.ports.metrics.String() + "/metrics",
		HealthURL:  "http://" + c.ports.health.String() + "/healthz",
		ReadyURL:   "http://" + c.ports.health.String() + "/readyz",
	}
	if status.Running {
		status.PID = c.process.PID()
	} else if c.crashed() {
		status.Crashes++
	}
	return status
}
