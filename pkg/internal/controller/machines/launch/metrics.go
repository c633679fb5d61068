package launch

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

var failures = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "joiner_launch_failures_total",
	Help: "Launches that the platform refused, or that gave no working node, by reason.",
}, []string{"backend", "reason"})

// CountFailure adds a failed launch to the metrics.
func CountFailure(b backend.Backend, reason string) {
	failures.WithLabelValues(b.Name(), reason).Inc()
}
