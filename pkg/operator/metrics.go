package operator

import (
	"context"
	"fmt"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/metrics"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// addMetrics exports the times of launches.
func addMetrics(mgr manager.Manager, _ *options, platforms platform.Set) error {
	launches := metrics.NewLaunches(platforms, mgr.Elected())
	// The cache has not started, so this waits for nothing.
	claims, err := mgr.GetCache().GetInformer(context.Background(), &karpv1.NodeClaim{})
	if err == nil {
		_, err = claims.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			launches.Changed(before.(*karpv1.NodeClaim), after.(*karpv1.NodeClaim))
		}})
	}
	if err != nil {
		return fmt.Errorf("watching nodeclaims, %w", err)
	}
	return crmetrics.Registry.Register(launches)
}
