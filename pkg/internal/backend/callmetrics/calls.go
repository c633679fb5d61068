// Package callmetrics counts what back ends do. It may import only shared/kube.
package callmetrics

import (
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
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

var calls = metricdef.Counter("joiner_platform_calls_total",
	"Calls to a platform. The result is success, not_found, refused, throttled, failed or no_answer.", "backend", "operation", "result")

// CountCall counts one call. The operation is one of a few fixed names, such as "list_pools": never a host's or a machine's.
func CountCall(backend, operation, result string) {
	// Prometheus sees no increase in a series that starts at 1, and the first fault is the one to see.
	for _, fault := range []string{Refused, Throttled, Failed, NoAnswer} {
		calls.WithLabelValues(backend, operation, fault)
	}
	calls.WithLabelValues(backend, operation, result).Inc()
}
