package operator

import (
	"flag"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/controller/brake"
	"github.com/joiner-dev/joiner/pkg/internal/controller/daemonlearner"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/provisioning"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
)

// provisioningOptions say which machines are bought for pending pods, and when.
type provisioningOptions struct {
	planner.Options
	enabled bool

	brakeBackoff, refusalTimeout time.Duration
}

func (o *provisioningOptions) addFlags(fs *flag.FlagSet) {
	fs.BoolVar(&o.enabled, "split-claims", true, "Split a claim when smaller machines hold its pods for less. With false, claims launch as Karpenter packs them.")
	fs.Float64Var(&o.MinSavingPercent, "split-min-saving", planner.Defaults.MinSavingPercent, "The least that a split must save, in percent of the claim's price.")
	fs.DurationVar(&o.Wait, "split-wait", planner.Defaults.Wait, "How long a pod may be pending while the smaller machines of a split go first. With 0, only splits that need no order are made.")
	fs.DurationVar(&o.TimeLimit, "split-time-limit", planner.Defaults.TimeLimit, "How long to search for splits in one round. Claims that are not reached launch as they are.")
	fs.DurationVar(&o.brakeBackoff, "brake-backoff", time.Hour, "How long a workload gets no machine after three in a row were of no use to it, unless something relevant changes. It doubles each time, up to a day.")
	fs.DurationVar(&o.refusalTimeout, "refusal-timeout", 2*time.Minute, "How long the scheduler may refuse a pod on a running node that seems to have room, before the pod gets a new node.")
}

func (o *provisioningOptions) validate(require func(ok bool, name, problem string)) {
	require(o.MinSavingPercent > 0 && o.MinSavingPercent < 100, "split-min-saving", "must be above 0 and below 100")
}

// newProvisioning returns the loop that takes the place of core's provisioner.
func newProvisioning(mgr manager.Manager, o *options, recorder events.Recorder, platforms platform.Set) (*provisioning.Controller, error) {
	api, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	c, caches, clk := mgr.GetClient(), store.New(api.ConfigMaps(o.namespace)), clock.RealClock{}
	return &provisioning.Controller{
		Client: c, Recorder: recorder, Platforms: platforms,
		Brake:   brake.New(c, caches, recorder, clk, platforms, brake.Options{Backoff: o.provisioning.brakeBackoff, Pause: o.blocking.FailureBackoff}),
		Daemons: daemonlearner.New(c, caches, clk, platforms),
		Split:   o.provisioning.enabled, RefusalTimeout: o.provisioning.refusalTimeout, Resync: o.polling.Poll,
	}, nil
}
