// Package unpriced keeps made-up prices out of core's metrics, events and logs. A size whose price is unknown gets a very high
// stand-in, because core's scheduler and consolidation can order sizes only by price. Of the project, it may import nothing.
package unpriced

import (
	"context"
	"slices"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

// Filter reports whether a figure is a stand-in price, or was worked out from one, and so must be hidden.
type Filter func(figure float64) bool

// costTrackers names the controllers of core that feed its cost metric.
var costTrackers = []string{(&informer.NodeClaimController{}).Name(), (&informer.PricingController{}).Name()}

// Provider returns a provider that gives core's cost tracking zero in place of each stand-in price. It works only together with NamePricingController.
func (f Filter) Provider(p cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	return provider{p, f}
}

type provider struct {
	cloudprovider.CloudProvider
	isStandIn Filter
}

func (p provider) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	types, err := p.CloudProvider.GetInstanceTypes(ctx, pool)
	if err != nil || !slices.Contains(costTrackers, injection.GetControllerName(ctx)) {
		return types, err
	}
	hasStandIn := func(o *cloudprovider.Offering) bool { return p.isStandIn(o.Price) }
	// All callers share the instance types, so a type with a stand-in price is copied before it is changed.
	return lo.Map(types, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		if !slices.ContainsFunc(it.Offerings, hasStandIn) {
			return it
		}
		offerings := lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			free := *o
			free.Price = 0
			return lo.Ternary(hasStandIn(o), &free, o)
		})
		return &cloudprovider.InstanceType{Name: it.Name, Requirements: it.Requirements, Offerings: offerings, Capacity: it.Capacity, Overhead: it.Overhead}
	}), nil
}

// NamePricingController makes core's pricing controller put its name in the context, as core's other controllers do.
func NamePricingController(c *informer.PricingController) controller.Controller {
	return namedPricing{c}
}

type namedPricing struct{ *informer.PricingController }

func (c namedPricing) Reconcile(ctx context.Context) (reconciler.Result, error) {
	return c.PricingController.Reconcile(injection.WithControllerName(ctx, c.Name()))
}

func (c namedPricing) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}
