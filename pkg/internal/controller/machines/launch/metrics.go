package launch

import (
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
)

var failures = metricdef.Counter("joiner_launch_failures_total",
	"Launches that the platform refused, or that gave no working node, by reason.", "backend", "reason")

// CountFailure adds a failed launch to the metrics.
func CountFailure(b backend.Backend, reason string) {
	failures.WithLabelValues(b.Name(), reason).Inc()
}
