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

// round is what one plan knows.
type round struct {
	*Planner
	*podGroups
	daemons []*corev1.Pod
	wholes  []*originalClaim
}

// pool is a NodePool, with what it can buy.
type pool struct {
	*karpv1.NodePool
	types  []*cloudprovider.InstanceType
	sizes  map[string]backend.Size
	quotas map[string]backend.Quota
}

// platform tells the quotas of different back ends apart.
func (p *pool) platform() schema.GroupKind { return p.Spec.Template.Spec.NodeClassRef.GroupKind() }

// optedOut pools have no claim split, and none held.
func (p *pool) optedOut() bool { return p.Annotations[v1alpha1.AnnotationSplit] == "false" }

// plannedClaim is a claim, and the machine that it is expected to launch.
type plannedClaim struct {
	pool  *pool
	claim *scheduler.NodeClaim
	// offers are cheapest first. offer is the first of them for which there is quota.
	offers []offer
	offer  offer
	// first and held are the part's place in the order of launches.
	first, held bool
}

// originalClaim is one of core's claims, and the parts that replace it, if any.
type originalClaim struct {
	plannedClaim
	parts []*plannedClaim
	// keep means that the claim must not be split.
	keep     bool
	splitter *splitter
}

func (w *originalClaim) outcome() []*plannedClaim {
	if w.parts == nil {
		return []*plannedClaim{&w.plannedClaim}
	}
	return w.parts
}

// offer is one way to launch a claim.
type offer struct {
	size         *cloudprovider.InstanceType
	capacityType string
	price        float64
	draws        []backend.QuotaUse
}

func (o offer) machine() Machine { return Machine{Size: o.size.Name, Price: o.price} }

func (p *Planner) newRound(ctx context.Context, results scheduler.Results) (*round, error) {
	r := &round{Planner: p}
	pools := map[string]*pool{}
	// Pods meant for a node that is booting are still pending, so a part can take them too.
	pods := lo.FlatMap(results.ExistingNodes, func(n *scheduler.ExistingNode, _ int) []*corev1.Pod { return n.Pods })
	var err error
	for _, claim := range results.NewNodeClaims {
		name := claim.NodePoolName
		if pools[name] == nil {
			if pools[name], err = p.readPool(ctx, name); err != nil {
				return nil, fmt.Errorf("reading NodePool %s, %w", name, err)
			}
		}
		w := &originalClaim{plannedClaim: pools[name].newPart(claim)}
		if len(w.offers) == 0 {
			return nil, fmt.Errorf("a claim of NodePool %s has no open offering", name)
		}
		r.wholes, pods = append(r.wholes, w), append(pods, claim.Pods...)
	}
	// Where time or quota is short, it goes to the dearest claims.
	slices.SortStableFunc(r.wholes, func(a, b *originalClaim) int { return cmp.Compare(b.offers[0].price, a.offers[0].price) })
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

// newPart lists a claim's offers in the order in which a launch tries them.
func (p *pool) newPart(claim *scheduler.NodeClaim) plannedClaim {
	var offers []offer
	for _, it := range claim.InstanceTypeOptions {
		for _, o := range it.Offerings.Launchable().Compatible(claim.Requirements) {
			zone, capacityType := o.Zone(), o.CapacityType()
			sold, _ := lo.Find(p.sizes[it.Name].Offerings, func(b backend.Offering) bool { return b.Zone == zone && b.CapacityType == capacityType })
			offers = append(offers, offer{size: it, capacityType: capacityType, price: o.Price, draws: sold.Draws})
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(a.size.Name, b.size.Name))
	})
	return plannedClaim{pool: p, claim: claim, offers: offers}
}

// overhead is what DaemonSets take on the claim's machine, at the least.
func overhead(claim *scheduler.NodeClaim) corev1.ResourceList {
	return resources.Subtract(claim.Spec.Resources.Requests, resources.RequestsForPods(claim.Pods...))
}

// cloneClaim returns a claim for other pods of the same kinds. Creating a claim writes to its maps.
func cloneClaim(claim *scheduler.NodeClaim, pods []*corev1.Pod) *scheduler.NodeClaim {
	clone := *claim
	clone.NodeClaim = *claim.DeepCopy()
	clone.Requirements = lo.Assign(claim.Requirements)
	clone.InstanceTypeOptions = slices.Clone(claim.InstanceTypeOptions)
	clone.Pods = pods
	return &clone
}
