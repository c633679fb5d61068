package sandbox

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
)

// addresses is all that a replica listens on.
type addresses struct {
	metrics, health, pprof netip.AddrPort
}

// replica is one run of the joiner binary.
type replica struct {
	*process.Process
	addresses
	// args are the extra flags that only this run was given.
	args []string
	// predecessor is the identity that held the Lease when this run began. Any other holder must be this replica.
	predecessor string
	// exitExpected is set once the replica has been told to stop.
	exitExpected bool
}

// withFreeAddresses calls start with free ports, and again with others if another process takes one first.
func withFreeAddresses(start func(addresses) error) error {
	return process.WithFreeAddrs(3, func(free []netip.AddrPort) error {
		return start(addresses{metrics: free[0], health: free[1], pprof: free[2]})
	})
}

// waitReady returns once the readiness probe passes.
func (r *replica) waitReady(ctx context.Context) error {
	url := r.status().ReadyURL
	return r.Until(ctx, func(ctx context.Context) error {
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

func (r *replica) status() control.ReplicaStatus {
	status := control.ReplicaStatus{
		Running:    r.Running(),
		MetricsURL: "http://" + r.metrics.String() + "/metrics",
		HealthURL:  "http://" + r.health.String() + "/healthz",
		ReadyURL:   "http://" + r.health.String() + "/readyz",
		PprofURL:   "http://" + r.pprof.String() + "/debug/pprof",
	}
	if status.Running {
		status.PID = r.PID()
	}
	return status
}
