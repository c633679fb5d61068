package provisioning

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// Catalog tells the planner what each NodePool can buy, from the platforms' caches.
type Catalog struct {
	cloudprovider.CloudProvider
	Client    client.Reader
	Platforms platform.Set
}

// Inspect implements planner.Catalog.
func (c Catalog) Inspect(ctx context.Context, pool *karpv1.NodePool) (backend.Inspection, error) {
	p, class, err := c.Platforms.Class(ctx, c.Client, pool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return backend.Inspection{}, err
	}
	return p.Types.Inspect(class), nil
}
