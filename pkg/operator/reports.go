package operator

import (
	"errors"

	"github.com/awslabs/operatorpkg/controller"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/publish"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/unserved"
	"github.com/joiner-dev/joiner/pkg/internal/controller/metrics"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// addReports publishes the state of all nodes, to the kubectl plug-in and as metrics.
func addReports(mgr manager.Manager, o *options, recorder events.Recorder, platforms platform.Set, caches backend.Store, controllers []controller.Controller) error {
	watcher := &unserved.Controller{Client: mgr.GetClient(), Platforms: platforms, Interval: o.gcInterval, Recorder: recorder}
	for _, c := range controllers {
		if source, ok := c.(unserved.Source); ok {
			watcher.Sources = append(watcher.Sources, source)
		}
	}
	for _, e := range o.backends.extensions {
		watcher.Reviews = append(watcher.Reviews, e.Review)
	}
	collector := &metrics.Collector{
		Cache: mgr.GetClient(), Platforms: platforms, Clock: clock.RealClock{}, Log: mgr.GetLogger(),
		Elected: mgr.Elected(), DRA: !o.core.IgnoreDRARequests, Unserved: watcher.Found,
	}
	publisher := &publish.Controller{
		Client: mgr.GetClient(), Store: caches, Platforms: platforms, Clock: clock.RealClock{},
		Interval: o.polling.Poll, Recheck: o.polling.IdlePoll, Unserved: watcher.Found,
		Settings: snapshot.Settings{SplitClaims: o.splitClaims, Split: o.split, StoredOptions: o.core.Stored()},
	}
	return errors.Join(mgr.Add(watcher), mgr.Add(publisher), crmetrics.Registry.Register(collector))
}
