package operator

import (
	"context"

	"github.com/awslabs/operatorpkg/controller"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// client returns the client that all controllers read through.
func (o *backendOptions) client(c client.Client) client.Client {
	if !o.servesKAITO() {
		return c
	}
	return kaito.HideNodePool(c)
}

// kaitoControllers prepares the platforms for KAITO's two modes, and returns the controllers that those need.
// The Env gives all but the platform.
func kaitoControllers(ctx context.Context, mgr manager.Manager, o *options, env loop.Env, platforms platform.Set, forgetClaim func(name string)) ([]controller.Controller, error) {
	other := &kaito.GPUProvisioner{Pods: mgr.GetCache(), Clock: env.Clock, Linger: 3 * env.Resync}
	var all []controller.Controller
	for _, p := range platforms {
		env.Platform = p
		p.Launcher.Workspaces.Cache, p.Launcher.Workspaces.Live = env.Client, env.Live
		all = append(all, &kaito.Disk{Env: env}, &kaito.Refused{Env: env})
		if !o.backends.servesKAITO() {
			continue
		}
		all = append(all, &kaito.Leftovers{Env: env, Interval: o.gcInterval, Grace: o.gcGrace})
		switch b := p.Backend.(type) {
		case *aks.KAITO:
			b.YieldWhile(other.Running)
		case *aks.Backend:
			// These must go on while KAITO's platform has yielded.
			all = append(all,
				&kaito.Handover{Env: env, Other: other, Forget: forgetClaim},
				&kaito.ReservedName{Env: env, Unhidden: mgr.GetCache(), Platforms: platforms})
			if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, kaito.ProgramField, kaito.IndexProgram); err != nil {
				return nil, explainAPIError(err)
			}
		}
	}
	return all, nil
}
