package launch

import (
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
)

// Reasons for which a launch is given up after the platform has accepted it.
const (
	ReasonNoVMCreated           = "NoVMCreated"
	ReasonLaunchFailed          = "LaunchFailed"
	ReasonNodeNeverJoined       = "NodeNeverJoined"
	ReasonLaunchTimeout         = "LaunchTimeout"
	ReasonInitializationTimeout = "InitializationTimeout"
)

// WasPaidFor reports whether a launch that failed for this reason cost money. A shortage or a refusal costs none.
func WasPaidFor(reason string) bool {
	switch reason {
	case ReasonLaunchFailed, ReasonNodeNeverJoined, ReasonLaunchTimeout, ReasonInitializationTimeout:
		return true
	default:
		return false
	}
}

var failures = metricdef.Counter("joiner_launch_failures_total",
	"Launches that the platform refused, or that gave no working node, by reason.", "backend", "reason")

// CountFailure adds a failed launch to the metrics.
func CountFailure(b backend.Backend, reason string) {
	failures.WithLabelValues(b.Name(), reason).Inc()
}
