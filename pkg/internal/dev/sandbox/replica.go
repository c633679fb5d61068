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
	ports
	pprof netip.AddrPort
}

// replica is one run of the joiner binary.
type replica struct {
	*process.Process
	addresses
	// args are the ones that this run alone was given.
	args []string
	// predecessor held the Lease when the run began.
	predecessor string
	// ending is set once the run has been told to end.
	ending bool
}

// withFreeAddresses calls start, and again with other addresses if it loses one.
func withFreeAddresses(start func(addresses) error) error {
	return process.WithFreeAddrs(3, func(free []netip.AddrPort) error {
		return start(addresses{ports: ports{metrics: free[0], health: free[1]}, pprof: free[2]})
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
