package operator

import (
	"errors"

	"github.com/awslabs/operatorpkg/controller"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/publish"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/unserved"
	"github.com/joiner-dev/joiner/pkg/internal/controller/metrics"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// addReports publishes the state of all nodes, to the kubectl plug-in and as metrics.
func addReports(mgr manager.Manager, o *options, platforms platform.Set, controllers []controller.Controller) error {
	api, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	watcher := &unserved.Controller{
		Client: mgr.GetClient(), Platforms: platforms, Interval: o.gcInterval,
		Recorder: events.NewRecorder(mgr.GetEventRecorderFor("joiner")), //nolint:staticcheck // Core's recorder takes only the old interface.
	}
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
		Client: mgr.GetClient(), Store: store.New(api.ConfigMaps(o.namespace)), Platforms: platforms, Clock: clock.RealClock{},
		Interval: o.polling.Poll, Recheck: o.polling.IdlePoll, Unserved: watcher.Found,
		Settings: snapshot.Settings{SplitClaims: o.provisioning.enabled, Split: o.provisioning.Options, StoredOptions: o.core.Stored()},
	}
	return errors.Join(mgr.Add(watcher), mgr.Add(publisher), crmetrics.Registry.Register(collector))
}
