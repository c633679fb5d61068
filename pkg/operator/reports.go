package operator

import (
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/joiner-dev/joiner/pkg/internal/controllers/publish"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
	"github.com/joiner-dev/joiner/pkg/internal/snapshot"
	"github.com/joiner-dev/joiner/pkg/internal/store"
)

// addReports publishes what the kubectl plug-in reads.
func addReports(mgr manager.Manager, o *options, platforms platform.Set) error {
	api, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	return mgr.Add(&publish.Controller{
		Client: mgr.GetClient(), Store: store.New(api.ConfigMaps(o.namespace)), Platforms: platforms, Clock: clock.RealClock{},
		Interval: o.polling.Poll, Recheck: o.polling.IdlePoll,
		Settings: snapshot.Settings{
			SplitClaims: o.fleet.enabled, Split: o.fleet.Options,
			BatchIdleDuration: o.core.BatchIdleDuration, BatchMaxDuration: o.core.BatchMaxDuration,
			PreferencePolicy: o.core.PreferencePolicy, MinValuesPolicy: o.core.MinValuesPolicy,
			IgnoreDRARequests: o.core.IgnoreDRARequests, FeatureGates: o.core.FeatureGates,
			SchedulerConfig: o.core.SchedulerConfig != nil, LeaderElection: !o.core.DisableLeaderElection,
		},
	})
}
