package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// round holds the state of one call of Plan.
type round struct {
	*Planner
	*podGroups
	daemons   []*corev1.Pod
	originals []*originalClaim
}

// pool is a NodePool, with what it can buy.
type pool struct {
	*karpv1.NodePool
	types  []*cloudprovider.InstanceType
	sizes  map[string]backend.Size
	quotas map[string]backend.Quota
}

// platform returns the kind of the pool's NodeClass, which tells apart quotas of the same name in different back ends.
func (p *pool) platform() schema.GroupKind { return p.Spec.Template.Spec.NodeClassRef.GroupKind() }

// optedOut reports whether the NodePool has turned splitting off. Its claims are then neither split nor deferred.
func (p *pool) optedOut() bool { return p.Annotations[v1alpha1.AnnotationSplit] == "false" }

// plannedClaim is a claim, and the machine that it is expected to launch.
type plannedClaim struct {
	pool  *pool
	claim *scheduler.NodeClaim
	// offers are sorted by price. offer is the cheapest of them that has quota left.
	offers []offer
	offer  offer
	// goesFirst and deferred give the claim's place in the launch order. Neither is set if the order does not matter.
	goesFirst, deferred bool
}

// originalClaim is a claim that core's scheduler built, with the claims that replace it if it is split.
type originalClaim struct {
	plannedClaim
	replacements []*plannedClaim
	// unsplittable is set once round.order has rejected a split of the claim.
	unsplittable bool
	splitter     *splitter
}

// claims returns what would launch for this claim: its replacements, or else the claim itself.
func (orig *originalClaim) claims() []*plannedClaim {
	if orig.replacements == nil {
		return []*plannedClaim{&orig.plannedClaim}
	}
	return orig.replacements
}

// offer is one way to launch a claim.
type offer struct {
	size         *cloudprovider.InstanceType
	capacityType string
	price        float64
	quotaUses    []backend.QuotaUse
}

func (o offer) machine() Machine { return Machine{Size: o.size.Name, Price: o.price} }

func (p *Planner) newRound(ctx context.Context, results scheduler.Results) (*round, error) {
	r := &round{Planner: p}
	pools := map[string]*pool{}
	// Pods that core expects on a booting node are still pending, so they could land on a planned machine too.
	pods := lo.FlatMap(results.ExistingNodes, func(n *scheduler.ExistingNode, _ int) []*corev1.Pod { return n.Pods })
	var err error
	for _, claim := range results.NewNodeClaims {
		name := claim.NodePoolName
		if pools[name] == nil {
			if pools[name], err = p.readPool(ctx, name); err != nil {
				return nil, fmt.Errorf("reading NodePool %s, %w", name, err)
			}
		}
		orig := &originalClaim{plannedClaim: pools[name].newPlannedClaim(claim)}
		if len(orig.offers) == 0 {
			return nil, fmt.Errorf("a claim of NodePool %s has no open offering", name)
		}
		r.originals, pods = append(r.originals, orig), append(pods, claim.Pods...)
	}
	// The dearest claims come first, so that they are the ones to be split if time or quota runs out.
	slices.SortStableFunc(r.originals, func(a, b *originalClaim) int { return cmp.Compare(b.offers[0].price, a.offers[0].price) })
	if r.podGroups, err = p.groupPods(ctx, pods); err != nil {
		return nil, err
	}
	r.daemons, err = p.daemonPods(ctx)
	return r, err
}

func (p *Planner) readPool(ctx context.Context, name string) (*pool, error) {
	nodePool := &karpv1.NodePool{}
	if err := p.Client.Get(ctx, client.ObjectKey{Name: name}, nodePool); err != nil {
		return nil, err
	}
	types, err := p.Catalog.GetInstanceTypes(ctx, nodePool)
	if err != nil {
		return nil, err
	}
	in, err := p.Catalog.Inspect(ctx, nodePool)
	return &pool{NodePool: nodePool, types: types, quotas: in.Quotas, sizes: lo.KeyBy(in.Sizes, func(s backend.Size) string { return s.Name })}, err
}

// newPlannedClaim wraps a claim, and lists its offers in the order in which a launch tries them.
func (p *pool) newPlannedClaim(claim *scheduler.NodeClaim) plannedClaim {
	var offers []offer
	for _, it := range claim.InstanceTypeOptions {
		for _, o := range it.Offerings.Launchable().Compatible(claim.Requirements) {
			zone, capacityType := o.Zone(), o.CapacityType()
			sold, _ := lo.Find(p.sizes[it.Name].Offerings, func(b backend.Offering) bool { return b.Zone == zone && b.CapacityType == capacityType })
			offers = append(offers, offer{size: it, capacityType: capacityType, price: o.Price, quotaUses: sold.Draws})
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(a.size.Name, b.size.Name))
	})
	return plannedClaim{pool: p, claim: claim, offers: offers}
}

// overhead returns the least that DaemonSets take on the claim's machine.
func overhead(claim *scheduler.NodeClaim) corev1.ResourceList {
	return resources.Subtract(claim.Spec.Resources.Requests, resources.RequestsForPods(claim.Pods...))
}

// cloneClaim copies a claim, for other pods of the same groups. It copies the maps too, because core writes to them when it creates a claim.
func cloneClaim(claim *scheduler.NodeClaim, pods []*corev1.Pod) *scheduler.NodeClaim {
	clone := *claim
	clone.NodeClaim = *claim.DeepCopy()
	clone.Requirements = lo.Assign(claim.Requirements)
	clone.InstanceTypeOptions = slices.Clone(claim.InstanceTypeOptions)
	clone.Pods = pods
	return &clone
}
