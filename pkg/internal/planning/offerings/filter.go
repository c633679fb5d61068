package offerings

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// ReasonPlatformBusy means that the platform takes no launch at present, as during an upgrade of the cluster.
const ReasonPlatformBusy = "PlatformBusy"

// offeringFilter decides which offerings are open to one consumer, and is the one place where limits and quotas are checked.
// Scheduling and launching both ask it, so core never plans on an offering that Create would then refuse.
type offeringFilter struct {
	requester Requester
	table     *table
	// drawn is added to what the quotas show as used.
	drawn  map[string]int64
	limit  *poolLimit
	blocks []Block
	// refused closes everything.
	refused *backend.Cause
}

// filter returns the requester's filter as things stand. The caller holds p.mu.
func (p *Provider) filter(class backend.NodeClass, c Requester) *offeringFilter {
	p.expireBlocks()
	g := &offeringFilter{table: p.table(class), requester: c}
	if p.hold != "" {
		// A claim made now would be launched long after its pods have found room elsewhere.
		g.refused = &backend.Cause{Reason: ReasonPlatformBusy, Detail: "launches wait, because " + p.hold, Temporary: true}
		return g
	}
	if cause, ok := p.stopped[c.name]; ok {
		g.refused = &cause
		return g
	}
	var err error
	if g.limit, err = p.poolLimit(g.table, c); err != nil {
		g.refused = &backend.Cause{Reason: ReasonNodePoolLimit, Detail: err.Error(), Temporary: true}
		return g
	}
	config := configOf(class, c)
	g.blocks = lo.Filter(p.blocks, func(b Block, _ int) bool { return b.Config == Config{} || b.Config == config })
	if refused := p.refusedLabels(c); len(refused) > 0 {
		g.refused = &refused[0].Refusal
	}
	return g
}

// refusedLabels returns those of the requester's labels that the platform keeps for itself.
func (p *Provider) refusedLabels(c Requester) []RefusedLabel {
	var refused []RefusedLabel
	for _, key := range slices.Sorted(maps.Keys(c.declared)) {
		// Core makes a label of any requirement that allows a value.
		for _, value := range labelValues(c.declared[key]) {
			if refusal, ok := errors.AsType[*backend.ConfigError](p.catalog.CheckLabel(key, value)); ok {
				refused = append(refused, RefusedLabel{key, value, refusal.Cause})
			}
		}
	}
	return refused
}

// labelValues returns the values that a requirement names, or the empty one if it leaves the value open.
// Requirement.Any will not do: it is random, and panics on a bound such as "Lt 0".
func labelValues(r *scheduling.Requirement) []string {
	switch r.Operator() {
	case corev1.NodeSelectorOpDoesNotExist:
		return nil
	case corev1.NodeSelectorOpIn:
		return slices.Sorted(slices.Values(r.Values()))
	default:
		return []string{""}
	}
}

// closed returns why an offering cannot be launched, or nil if it can.
func (g *offeringFilter) closed(r *row, o *offering) *backend.Cause {
	if cause := g.notOffered(r, o); cause != nil {
		return cause
	}
	return g.short(r, o)
}

func (g *offeringFilter) notOffered(r *row, o *offering) *backend.Cause {
	c := g.requester
	switch {
	case g.refused != nil:
		return g.refused
	case r.Unusable != "":
		return &backend.Cause{Reason: "SizeUnusable", Detail: r.Name + " " + r.Unusable}
	case r.GPU.Fractional && !c.names(corev1.LabelInstanceTypeStable, r.Name) && !c.allows(v1alpha1.LabelInstanceGPUFractional, "true"):
		return &backend.Cause{Reason: "FractionalGPUNotAllowed", Detail: r.Name + " has only part of a GPU",
			Remedy: fmt.Sprintf(`name it in the NodePool, or allow %s: "true" there`, v1alpha1.LabelInstanceGPUFractional)}
	}
	for _, forced := range o.Taints {
		if !slices.ContainsFunc(c.taints, func(t corev1.Taint) bool { return t.MatchTaint(&forced) && t.Value == forced.Value }) {
			return &backend.Cause{Reason: "TaintNotDeclared", Detail: fmt.Sprintf(
				"%s nodes always have the taint %s", o.CapacityType, forced.ToString()),
				Remedy: "add it to the NodePool's taints, and a toleration to the pods"}
		}
	}
	if o.Anywhere && !c.names(corev1.LabelTopologyZone, o.Zone) && g.anyZoneOpen(r, o.CapacityType) {
		return &backend.Cause{Reason: "ZonePreferred", Detail: fmt.Sprintf(
			"%s is launched without a zone only when all of its zones have failed, or the NodePool names zone %q", r.Name, o.Zone)}
	}
	return nil
}

// anyZoneOpen disregards quota, which closes all zones alike and is the better cause to give.
func (g *offeringFilter) anyZoneOpen(r *row, capacityType string) bool {
	return slices.ContainsFunc(r.offerings, func(o offering) bool {
		return !o.Anywhere && o.CapacityType == capacityType && g.blocked(r, &o) == nil
	})
}

func (g *offeringFilter) quota(name string) (backend.Quota, bool) {
	quota, limited := g.table.Quotas[name]
	quota.Used += g.drawn[name]
	return quota, limited
}

// slots is how many machines of the offering the limits and quotas have room for.
func (g *offeringFilter) slots(r *row, o *offering) int {
	slots := g.limit.slots(r)
	for _, d := range o.Draws {
		if quota, ok := g.quota(d.Quota); ok && d.Amount > 0 {
			slots = min(slots, max(quota.Limit-quota.Used, 0)/d.Amount)
		}
	}
	return int(slots)
}

func (g *offeringFilter) short(r *row, o *offering) *backend.Cause {
	if o.Closed != nil {
		return g.blocked(r, o)
	}
	if cause := g.limit.exceededBy(r); cause != nil {
		return cause
	}
	for _, d := range o.Draws {
		if quota, ok := g.quota(d.Quota); ok {
			if shortage := quota.Shortage(d); shortage != nil {
				shortage.Detail = "no room for " + r.Name + ": " + shortage.Detail
				return temporary(shortage.Cause)
			}
		}
	}
	return g.blocked(r, o)
}

func (g *offeringFilter) blocked(r *row, o *offering) *backend.Cause {
	if o.Closed != nil {
		return temporary(*o.Closed)
	}
	for i, b := range g.blocks {
		if b.Scope.Covers(r.Name, o.Offering) && (!b.GPUOnly || r.GPU.Count > 0) {
			return &g.blocks[i].Cause
		}
	}
	return nil
}
