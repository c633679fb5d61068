// Package callmetrics counts what back ends do. It imports nothing of Joiner's, so that any package may use it.
package callmetrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

// The results of a call to a platform. The dashboard and the alerts know these and no others.
const (
	// Success means that the platform did, or accepted, what was asked.
	Success = "success"
	// NotFound is the usual answer about a machine that has gone.
	NotFound = "not_found"
	// Refused means that the platform will not do it as asked.
	Refused = "refused"
	// Throttled means that the platform asked for fewer calls.
	Throttled = "throttled"
	// Failed means that the platform itself had a fault.
	Failed = "failed"
	// NoAnswer means that the connection failed or the call timed out.
	NoAnswer = "no_answer"
)

var calls = promauto.With(crmetrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "joiner_platform_calls_total",
	Help: "Calls to a platform. The result is success, not_found, refused, throttled, failed or no_answer.",
}, []string{"backend", "operation", "result"})

// CountCall counts one call. The operation is one of a few fixed names, such as "list_pools": never a host's or a machine's.
func CountCall(backend, operation, result string) {
	// Prometheus sees no increase in a series that starts at 1, and the first fault is the one to see.
	for _, fault := range []string{Refused, Throttled, Failed, NoAnswer} {
		calls.WithLabelValues(backend, operation, fault)
	}
	calls.WithLabelValues(backend, operation, result).Inc()
}
