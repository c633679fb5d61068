package provisioning

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

var (
	splits = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "joiner_fleet_splits_total",
		Help: "Claims that were replaced by several smaller ones.",
	}, []string{"nodepool"})
	savings = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "joiner_fleet_hourly_savings_dollars_total",
		Help: "What splits took off the hourly list price, as planned at launch, in US dollars.",
	}, []string{"nodepool"})
	timeouts = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
		Name: "joiner_fleet_timeouts_total",
		Help: "Rounds in which the search for splits reached its time limit.",
	})
)

// followPools gives each NodePool its series for as long as it exists. They start at 0, or Prometheus would miss the first split.
func followPools(ctx context.Context, informers cache.Informers) error {
	pools, err := informers.GetInformer(ctx, &karpv1.NodePool{})
	if err == nil {
		_, err = pools.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(pool any) {
				name := pool.(*karpv1.NodePool).Name
				splits.WithLabelValues(name)
				savings.WithLabelValues(name)
			},
			DeleteFunc: func(pool any) {
				if key, err := toolscache.DeletionHandlingObjectToName(pool); err == nil {
					splits.DeleteLabelValues(key.Name)
					savings.DeleteLabelValues(key.Name)
				}
			},
		})
	}
	if err != nil {
		return fmt.Errorf("watching nodepools, %w", err)
	}
	return nil
}
