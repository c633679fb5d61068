// Package metrics exports the state and cost of all machines, and the time that launches take.
// It may import controller/loop, controller/platform and what lies below them.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// readTimeout is below Prometheus's usual scrape timeout of 10 s. Only a cache that is still filling takes so long.
const readTimeout = 5 * time.Second

// gauges holds all that a Collector can export.
var gauges []*prometheus.Desc

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := metricdef.Gauge(name, help, labels...)
	gauges = append(gauges, desc)
	return desc
}

var leader = gauge("joiner_leader", "1 on the replica that leads, and 0 on the others.")

// Collector works out its gauges at each scrape, so the series of a deleted object disappear with the object.
// It reads the cache and memory, and calls no platform.
type Collector struct {
	Cache     client.Reader
	Platforms platform.Set
	Clock     clock.PassiveClock
	Log       logr.Logger
	// Elected is closed once this replica leads. Other replicas report no machines, or a sum over replicas would count each machine again.
	Elected <-chan struct{}
	// DRA means that the cluster has ResourceClaims.
	DRA bool
	// Unserved, if set, returns the claims and machines that no platform looks after.
	Unserved func() []cost.Unserved
}

// Describe implements prometheus.Collector.
func (*Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range gauges {
		descs <- desc
	}
}

// Collect implements prometheus.Collector. What cannot be read is left out: an
// error would fail the whole scrape, and a zero would look as if there were no machines.
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	out, leads := sink(metrics), closed(c.Elected)
	out.flag(leader, leads)
	if !leads {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	if err := c.collect(ctx, out); err != nil {
		c.Log.Error(err, "failed collecting metrics")
	}
}

func (c *Collector) collect(ctx context.Context, out sink) error {
	var list karpv1.NodeClaimList
	if err := c.Cache.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodeclaims, %w", err)
	}
	var unserved []cost.Unserved
	if c.Unserved != nil {
		unserved = c.Unserved()
	}
	// A back end that is switched off has no platform, and its machines are billed all the same.
	byBackend := lo.GroupBy(unserved, func(u cost.Unserved) string { return u.Backend })
	var errs []error
	for _, p := range c.Platforms {
		name := p.Backend.Name()
		claims := lo.Filter(list.Items, func(claim karpv1.NodeClaim, _ int) bool { return p.Serves(claim.Spec.NodeClassRef) })
		c.collectDeletions(out, name, claims)
		out.set(unservedTotal, float64(len(byBackend[name])), name)
		priced, err := p.PricedMachines(ctx, c.Cache, claims)
		if err == nil {
			collectAttention(out, name, priced, claims)
			err = c.collectCosts(ctx, out, name, append(priced.Machines, cost.Billed(byBackend[name])...), claims)
		}
		errs = append(errs, err, c.collectPlatform(ctx, out, p, claims))
		delete(byBackend, name)
	}
	for name, unserved := range byBackend {
		out.set(unservedTotal, float64(len(unserved)), name)
		errs = append(errs, c.collectCosts(ctx, out, name, cost.Billed(unserved), list.Items))
	}
	return errors.Join(errs...)
}

type sink chan<- prometheus.Metric

func (s sink) set(desc *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

func (s sink) flag(desc *prometheus.Desc, on bool, labels ...string) {
	s.set(desc, lo.Ternary(on, 1.0, 0), labels...)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

var (
	orphanedMachines = gauge("joiner_orphaned_machines", "Machines that exist and have no NodeClaim.", "backend")
	failedMachines   = gauge("joiner_failed_machines",
		"Machines that still exist though their launch was given up, or the platform calls them failed.", "backend")
	holdActive = gauge("joiner_hold_active",
		"1 while a hold keeps machines from being deleted or rebooted, and 0 otherwise. The source is user or platform.", "backend", "source")
	deferredRepairs = gauge("joiner_deferred_repairs",
		"Faulty nodes whose repair is due and cannot start, by what it waits for.", "backend", "waits_for")
	unservedTotal = gauge("joiner_unserved_machines",
		"NodeClaims, and Nodes without one, that the controller cannot look after, as when their back end is switched off.", "backend")
)

// repairWaits each have a series even at zero, so that a dashboard can tell "no deferred repairs" from "no data".
var repairWaits = []nodes.RepairWait{
	nodes.WaitDoNotDisrupt, nodes.WaitDoNotRepair, nodes.WaitHold, nodes.WaitBudget, nodes.WaitTooManyUnhealthy, nodes.WaitReplacement,
}

// collectAttention reports what costs money, or leaves a node broken, until someone acts.
func collectAttention(out sink, backend string, priced cost.MachineList, claims []karpv1.NodeClaim) {
	out.flag(holdActive, priced.UserFreeze != "", backend, "user")
	out.flag(holdActive, priced.PlatformFreeze != "", backend, "platform")
	if !priced.Estimated {
		out.set(orphanedMachines, float64(lo.CountBy(priced.Machines, func(m cost.Machine) bool { return m.Orphan })), backend)
		out.set(failedMachines, float64(lo.CountBy(priced.Machines, func(m cost.Machine) bool { return m.Failure != "" && !m.Orphan })), backend)
	}
	deferred := lo.SliceToMap(repairWaits, func(wait nodes.RepairWait) (nodes.RepairWait, float64) { return wait, 0 })
	for i := range claims {
		if repair, ok := nodes.DeferredRepair(&claims[i]); ok {
			deferred[repair.WaitsFor]++
		}
	}
	for wait, n := range deferred {
		out.set(deferredRepairs, n, backend, string(wait))
	}
}
