package operator

import (
	"flag"

	"github.com/awslabs/operatorpkg/controller"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/controllers/provisioning"
	"github.com/joiner-dev/joiner/pkg/internal/fleet"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// fleetOptions say whether and when claims are split.
type fleetOptions struct {
	fleet.Options
	enabled bool
}

func (o *fleetOptions) addFlags(fs *flag.FlagSet) {
	fs.BoolVar(&o.enabled, "split-claims", true, "Split a claim when smaller machines hold its pods for less. With false, Karpenter's own provisioning loop runs.")
	fs.Float64Var(&o.MinSavingPercent, "split-min-saving", fleet.Defaults.MinSavingPercent, "The least that a split must save, in percent of the claim's price.")
	fs.DurationVar(&o.Wait, "split-wait", fleet.Defaults.Wait, "How long a pod may be pending while the smaller machines of a split go first. With 0, only splits that need no order are made.")
	fs.DurationVar(&o.TimeLimit, "split-time-limit", fleet.Defaults.TimeLimit, "How long to search for splits in one round. Claims that are not reached launch as they are.")
}

func (o *fleetOptions) validate(require func(ok bool, name, problem string)) {
	require(o.MinSavingPercent > 0 && o.MinSavingPercent < 100, "split-min-saving", "must be above 0 and below 100")
}

// client returns the client for core's controllers.
func (o *fleetOptions) client(c client.Client) client.Client {
	if !o.enabled {
		return c
	}
	return provisioning.Intercept(c)
}

// takeOver puts Joiner's provisioning loop in the place of core's.
func (o *fleetOptions) takeOver(all []controller.Controller, c client.Client, recorder events.Recorder,
	provider core.CloudProvider, cluster *state.Cluster, platforms platform.Set,
) ([]controller.Controller, error) {
	if !o.enabled {
		return all, nil
	}
	return provisioning.Replace(all, &fleet.Planner{
		Options: o.Options, Client: c, Cluster: cluster, Clock: clock.RealClock{},
		Catalog: provisioning.Catalog{CloudProvider: provider, Client: c, Platforms: platforms},
	}, recorder)
}
