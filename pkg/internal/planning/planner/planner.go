// Package planner finds a cheaper set of machines for the claims that core's scheduler has packed.
//
// Core fills a claim with as many pods as any size holds, and only then looks at the price. The planner divides
// each claim's pods anew (pack.go), has core's scheduler build the smaller claims (solver.go), fits them into
// quotas and limits (budget.go), and orders them so that kube-scheduler cannot spoil the plan (order.go).
// It writes nothing.
package planner

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Catalog says what a NodePool can buy.
type Catalog interface {
	GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error)
	// Inspect gives the quotas of the pool's NodeClass, and what each offering draws on them.
	Inspect(context.Context, *karpv1.NodePool) (backend.Inspection, error)
}

// Planner splits claims. Like core's scheduler, it needs core's options in the context.
type Planner struct {
	Options
	Client  client.Client
	Cluster *state.Cluster
	Catalog Catalog
	Clock   clock.Clock
}

// Plan replaces the new claims of one scheduling round. Each of their pods is on one claim of Launch or Held.
type Plan struct {
	// Launch are the claims to create now.
	Launch []*scheduler.NodeClaim
	// Deferred are left to a later round, because pods meant for smaller machines could take theirs.
	Deferred []*scheduler.NodeClaim
	Splits   []Split
	// TimedOut means that some claims may have stayed whole for lack of time.
	TimedOut bool
}

// Split is one claim that several replace.
type Split struct {
	NodePool *karpv1.NodePool
	Pods     []*corev1.Pod
	Whole    Machine
	Parts    []Machine
}

// Machine is what a claim is expected to launch.
type Machine struct {
	Size string
	// Price is in US dollars an hour.
	Price float64
}

// Price is that of all parts.
func (s Split) Price() float64 { return lo.SumBy(s.Parts, func(m Machine) float64 { return m.Price }) }

// Saving is in US dollars an hour.
func (s Split) Saving() float64 { return s.Whole.Price - s.Price() }

// Plan leaves the results unchanged. After an error, their claims should be launched as they are.
func (p *Planner) Plan(ctx context.Context, results scheduler.Results) (Plan, error) {
	leaders := lo.Filter(results.ExistingNodes, func(n *scheduler.ExistingNode, _ int) bool {
		return len(n.Pods) > 0 && n.NodeClaim != nil && n.NodeClaim.Annotations[v1alpha1.AnnotationGoesFirst] == "true"
	})
	if len(leaders) == 0 && !slices.ContainsFunc(results.NewNodeClaims, func(c *scheduler.NodeClaim) bool { return len(c.Pods) > 1 }) {
		return Plan{Launch: results.NewNodeClaims}, nil
	}
	r, err := p.newRound(ctx, results)
	if err != nil {
		return Plan{}, err
	}

	search, cancel := context.WithTimeout(ctx, p.TimeLimit)
	defer cancel()
	for {
		budget := r.newBudget()
		for _, w := range r.wholes {
			if err := r.split(search, w, budget); err != nil && search.Err() == nil {
				log.FromContext(ctx).Error(err, "failed splitting a claim", "NodePool", w.pool.Name)
			}
		}
		// A split that is taken back needs its quota again, so the others are chosen anew.
		if r.order() {
			break
		}
	}
	r.holdBehind(leaders)

	plan := r.plan()
	plan.TimedOut = search.Err() != nil
	return plan, nil
}

func (r *round) plan() Plan {
	var plan Plan
	for _, w := range r.wholes {
		if w.parts != nil {
			parts := lo.Map(w.parts, func(p *plannedClaim, _ int) Machine { return p.offer.machine() })
			plan.Splits = append(plan.Splits, Split{NodePool: w.pool.NodePool, Pods: w.claim.Pods, Whole: w.offer.machine(), Parts: parts})
		}
		for _, p := range w.outcome() {
			claim := p.claim
			if p.first {
				claim = cloneClaim(claim, claim.Pods)
				claim.Annotations = lo.Assign(claim.Annotations, map[string]string{v1alpha1.AnnotationGoesFirst: "true"})
			}
			if p.held {
				plan.Deferred = append(plan.Deferred, claim)
			} else {
				plan.Launch = append(plan.Launch, claim)
			}
		}
	}
	return plan
}
