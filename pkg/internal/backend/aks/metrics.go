package aks

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var calls = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "joiner_azure_calls_total",
	Help: "Calls to Azure, by rate-limit bucket and HTTP status.",
}, []string{"bucket", "code"})
