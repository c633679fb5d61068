// Package planner finds a cheaper set of machines for the claims that core's scheduler has packed. It writes nothing.
//
// Core fills a claim with as many pods as any size holds, and only then looks at the price. The planner splits such an
// original claim: it divides the pods anew (pack.go), has core's scheduler build the smaller claims (solver.go), fits them
// into quotas and limits (budget.go), and orders the launches so that kube-scheduler cannot spoil the plan (order.go).
//
// It may import core's scheduler, the rest of planning, corecompat, shared/kube, backend and pkg/apis.
package planner

import (
	"context"
	"slices"
	"time"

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
	// Inspect returns the quotas of the pool's NodeClass, and how much of them each offering uses.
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

// Plan replaces the new claims of one scheduling round. Each pod of those claims is on exactly one claim in Launch or Deferred.
type Plan struct {
	// Launch are the claims to create now.
	Launch []*scheduler.NodeClaim
	// Deferred claims are left for a later round, because pods meant for smaller machines could land on their machines.
	Deferred []*scheduler.NodeClaim
	Splits   []Split
	// TimedOut means that the search hit its time limit, so some claims that could be split may not have been.
	TimedOut bool
}

// Split describes one of core's claims and the cheaper claims that replace it.
type Split struct {
	NodePool     *karpv1.NodePool
	Pods         []*corev1.Pod
	Original     Machine
	Replacements []Machine
}

// Machine is what a claim is expected to launch.
type Machine struct {
	Size string
	// Price is in US dollars an hour.
	Price float64
}

func (s Split) Price() float64 {
	return lo.SumBy(s.Replacements, func(m Machine) float64 { return m.Price })
}

// Saving is in US dollars an hour.
func (s Split) Saving() float64 { return s.Original.Price - s.Price() }

// Plan splits and orders the new claims in results, without modifying results. On an error, the caller should launch core's own claims.
func (p *Planner) Plan(ctx context.Context, results scheduler.Results) (Plan, error) {
	launchedFirst := lo.Filter(results.ExistingNodes, func(n *scheduler.ExistingNode, _ int) bool {
		return len(n.Pods) > 0 && n.NodeClaim != nil && n.NodeClaim.Annotations[v1alpha1.AnnotationGoesFirst] == "true"
	})
	if len(launchedFirst) == 0 && !slices.ContainsFunc(results.NewNodeClaims, func(c *scheduler.NodeClaim) bool { return len(c.Pods) > 1 }) {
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
		for _, orig := range r.originals {
			if err := r.split(search, orig, budget); err != nil && search.Err() == nil {
				log.FromContext(ctx).Error(err, "failed splitting a claim", "NodePool", orig.pool.Name)
			}
		}
		// If order rejects a split, the original claim needs its quota back, so all other splits are chosen again.
		if r.order() {
			break
		}
	}
	r.keepDeferring(launchedFirst)

	plan := r.plan()
	plan.TimedOut = search.Err() != nil
	return plan, nil
}

func (r *round) plan() Plan {
	var plan Plan
	for _, orig := range r.originals {
		if orig.replacements != nil {
			machines := lo.Map(orig.replacements, func(p *plannedClaim, _ int) Machine { return p.offer.machine() })
			plan.Splits = append(plan.Splits, Split{NodePool: orig.pool.NodePool, Pods: orig.claim.Pods, Original: orig.offer.machine(), Replacements: machines})
		}
		for _, p := range orig.claims() {
			claim := p.claim
			if p.goesFirst {
				claim = cloneClaim(claim, claim.Pods)
				claim.Annotations = lo.Assign(claim.Annotations, map[string]string{v1alpha1.AnnotationGoesFirst: "true"})
			}
			if p.deferred {
				plan.Deferred = append(plan.Deferred, claim)
			} else {
				plan.Launch = append(plan.Launch, claim)
			}
		}
	}
	return plan
}

// Options say when a split is worth making.
type Options struct {
	// MinSavingPercent is the least that a split must save, in percent of the original claim's price.
	MinSavingPercent float64 `json:"MinSavingPercent"`
	// Wait is how long a pod may stay pending while smaller machines launch first. Zero means that no claim is deferred.
	Wait time.Duration `json:"Wait"`
	// TimeLimit bounds the search in one call of Plan. Claims that the search has not reached by then are not split.
	TimeLimit time.Duration `json:"TimeLimit"`
}

// Defaults are the options that the controller uses unless its flags change them.
var Defaults = Options{MinSavingPercent: 10, Wait: 15 * time.Minute, TimeLimit: 5 * time.Second}
