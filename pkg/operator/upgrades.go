package operator

import (
	"github.com/awslabs/operatorpkg/controller"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/upgradeprotection"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// upgradeControllers returns the controller that protects pods if env is that of AKS's main platform, and otherwise none.
// It also runs with the protection off, to remove what an earlier start has left.
func upgradeControllers(env loop.Env, platforms platform.Set) []controller.Controller {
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
		Channel: cluster.ProtectedChannel,
		Owner:   upgradeprotection.ChartOwner(env.Client, env.Live),
	}}
}
