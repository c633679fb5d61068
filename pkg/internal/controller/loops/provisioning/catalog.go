package provisioning

import (
	"context"
	"fmt"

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
	ref := pool.Spec.Template.Spec.NodeClassRef
	p, ok := c.Platforms.For(ref)
	if !ok {
		return backend.Inspection{}, fmt.Errorf("no back end serves the kind %s", ref.Kind)
	}
	class, err := p.Class(ctx, c.Client, ref)
	if err != nil {
		return backend.Inspection{}, err
	}
	return p.Types.Inspect(class), nil
}
