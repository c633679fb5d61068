package provisioning

import (
	"context"
	"fmt"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
)

var (
	splits = metricdef.Counter("joiner_fleet_splits_total",
		"Claims that were replaced by several smaller ones.", "nodepool")
	savings = metricdef.Counter("joiner_fleet_hourly_savings_dollars_total",
		"What splits took off the hourly list price, as planned at launch, in US dollars.", "nodepool")
	timeouts = metricdef.Counter("joiner_fleet_timeouts_total",
		"Rounds in which the search for splits reached its time limit.").WithLabelValues()
)

// followPools keeps a series for each NodePool while it exists. A series starts at 0, or Prometheus would miss the first split.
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
