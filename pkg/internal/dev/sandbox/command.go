package sandbox

import (
	"net/netip"
	"os"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
)

// inheritedEnv is all that the controller sees of the user's environment. Anything else could
// hand it real credentials, a proxy or another cluster.
var inheritedEnv = []string{"TMPDIR", "TZ", "GOCOVERDIR", "GORACE"}

// access is how the controller reaches Kubernetes and the platform.
type access struct {
	kubeconfig, namespace string
	platformArgs          []string
}

// ports is where the controller listens.
type ports struct {
	metrics, health netip.AddrPort
}

// controllerCommand configures the controller through its ordinary flags alone.
func controllerCommand(opts Options, a access, p ports) process.Spec {
	args := []string{
		"--kubeconfig=" + a.kubeconfig,
		"--system-namespace=" + a.namespace,
		"--metrics-bind-address=" + p.metrics.String(),
		"--health-probe-bind-address=" + p.health.String(),
	}
	if opts.Fast {
		args = append(args, fastArgs...)
	}
	if opts.Mode == Machines {
		args = append(args, "--azure-mode="+Machines)
	}
	if opts.NoRateLimits {
		args = append(args, "--azure-rate-limits=false")
	}
	args = append(args, a.platformArgs...)
	var env []string
	for _, name := range inheritedEnv {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return process.Spec{Path: opts.ControllerBinary, Args: append(args, opts.ControllerArgs...), Env: env, Log: opts.Dir.ControllerLog()}
}
