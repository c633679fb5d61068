package operator

import (
	"flag"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/upgradeprotection"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// upgradeOptions say whether pods are protected from AKS's upgrades.
type upgradeOptions struct {
	protect bool
}

func (o *upgradeOptions) addFlags(fs *flag.FlagSet) {
	fs.BoolVar(&o.protect, "azure-upgrade-protection", true,
		"While the cluster has an upgrade channel, keep AKS from evicting do-not-disrupt pods, with a label and a PodDisruptionBudget.")
}

// controllers returns the controller that protects pods if env is that of AKS's main platform, and otherwise none.
// It also runs with the protection off, to remove what an earlier start has left.
func (o *upgradeOptions) controllers(env loop.Env, platforms platform.Set) []controller.Controller {
	cluster, isAKS := env.Backend.(*aks.Backend)
	if !isAKS {
		return nil
	}
	return []controller.Controller{&upgradeprotection.Controller{
		Env: env,
		Platforms: lo.Filter(platforms, func(p *platform.Platform, _ int) bool {
			_, isKAITO := p.Backend.(*aks.KAITO)
			return p == env.Platform || isKAITO
		}),
		Channel: lo.Ternary(o.protect, cluster.UpgradeChannel, func() (string, bool) { return "", true }),
		Owner:   upgradeprotection.ChartOwner(env.Client, env.Live),
	}}
}
