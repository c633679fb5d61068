package provisioning

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
)

// report publishes what each split saves, once, and tells deferred pods why they wait.
func (c *Controller) report(plan planner.Plan) {
	if plan.TimedOut {
		timeouts.Inc()
	}
	for _, split := range plan.Splits {
		if slices.ContainsFunc(split.Pods, func(pod *corev1.Pod) bool { return c.counted.Has(pod.UID) }) {
			continue
		}
		splits.WithLabelValues(split.NodePool.Name).Inc()
		savings.WithLabelValues(split.NodePool.Name).Add(split.Saving())
		c.Recorder.Publish(event.Normal(split.NodePool, "Split", describe(split)))
	}
	c.counted = sets.New[types.UID]()
	for _, claim := range plan.Deferred {
		for _, pod := range claim.Pods {
			c.counted.Insert(pod.UID)
			c.Recorder.Publish(event.Normal(pod, "WaitingForSmallerNodes", fmt.Sprintf(
				`Its machine starts once other pods, which could take it, are bound to their cheaper ones, or once it has been pending for %s. `+
					`To start it now, annotate NodePool %s with %s: "false"; --split-wait sets the time`,
				c.Planner.Wait, claim.NodePoolName, v1alpha1.AnnotationSplit)))
		}
	}
}

func describe(split planner.Split) string {
	tally := lo.CountValuesBy(split.Replacements, func(m planner.Machine) string { return m.Size })
	parts := lo.Map(slices.Sorted(maps.Keys(tally)), func(size string, _ int) string { return fmt.Sprintf("%d %s", tally[size], size) })
	return fmt.Sprintf("%d pods get %s at $%.3f an hour, in place of one %s at $%.3f, which saves $%.3f (%.0f%%)",
		len(split.Pods), strings.Join(parts, " and "), split.Price(), split.Original.Size, split.Original.Price, split.Saving(), 100*split.Saving()/split.Original.Price)
}

var (
	splits = metricdef.Counter("joiner_fleet_splits_total",
		"Claims that were replaced by several smaller ones.", "nodepool")
	savings = metricdef.Counter("joiner_fleet_hourly_savings_dollars_total",
		"What splits took off the hourly list price, as planned at launch, in US dollars.", "nodepool")
	timeouts = metricdef.Counter("joiner_fleet_timeouts_total",
		"Rounds in which the search for splits reached its time limit.").WithLabelValues()
)

// followPools keeps the split metrics' series for each NodePool while the pool exists. A series starts at 0, or Prometheus would miss the first split.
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
