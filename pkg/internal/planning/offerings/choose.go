package offerings

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Reasons for which no size suits a consumer at all.
const (
	ReasonNoMatchingSize = "NoMatchingSize"
	ReasonTooLarge       = "TooLarge"
	// ReasonResourceNotOffered is for a resource that no size of the class has any of.
	ReasonResourceNotOffered = "ResourceNotOffered"
)

// Choice is an offering, and the Node that it will give.
type Choice struct {
	Size                  backend.Size
	Offering              backend.Offering
	Labels                map[string]string
	Capacity, Allocatable corev1.ResourceList
}

type candidate struct {
	*row
	offering *offering
}

// Choose returns the cheapest open offering that suits the consumer. Its error is ErrNoCatalog or an *backend.Cause.
func (p *Provider) Choose(class backend.NodeClass, c Requester) (Choice, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.filter(class, c).choose()
}

// OnlyQuotaBlocks reports whether a successor of the machine is kept from launching
// by quota or its NodePool's limits alone, and would not be once the machine has given its share back.
func (p *Provider) OnlyQuotaBlocks(class backend.NodeClass, c Requester, m backend.Machine) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.filter(class, c)
	_, own := g.table.find(m)
	_, err := g.choose()
	if cause, ok := errors.AsType[*backend.Cause](err); !ok || !cause.Temporary || own == nil {
		return false
	}
	g.drawn = lo.SliceToMap(own.Draws, func(d backend.QuotaUse) (string, int64) { return d.Quota, -d.Amount })
	if g.limit != nil {
		g.limit.add(m.Size, -1)
	}
	// A refusal over a quota that could not be read is lifted by the same share.
	g.blocks = slices.DeleteFunc(g.blocks, func(b Block) bool { return b.Scope.Draw.Quota != "" && b.Scope.Covers(m.Size, own.Offering) })
	_, err = g.choose()
	return err == nil
}

func (g *offeringFilter) choose() (Choice, error) {
	t := g.table
	if len(t.rows) == 0 {
		return Choice{}, ErrNoCatalog
	}
	if g.refused != nil {
		return Choice{}, g.refused
	}
	if cause := t.lacksLabel(g.requester); cause != nil {
		return Choice{}, cause
	}
	var cause *backend.Cause
	for m := range t.suiting(g.requester) {
		closed := g.closed(m.row, m.offering)
		if closed == nil {
			return m.choice(m.offering), nil
		}
		// A shortage of something that the consumer may have says more than something that it may not.
		if cause == nil || closed.Temporary && !cause.Temporary {
			cause = closed
		}
	}
	if cause != nil {
		return Choice{}, cause
	}
	if matching := t.matching(g.requester.Requirements); len(matching) > 0 {
		return Choice{}, t.explainMisfit(matching, g.requester.Requests)
	}
	return Choice{}, t.explainMismatch(g.requester.Requirements)
}

// suiting yields the offerings that meet the consumer's requirements and hold its requests, cheapest first.
func (t *table) suiting(c Requester) iter.Seq[candidate] {
	tiebreak := func(m candidate) uint32 {
		return crc32.ChecksumIEEE([]byte(m.offering.Zone + c.seed + m.offering.Zone))
	}
	// Intersects would tell this too, but builds an error for each size that fails.
	names := c.Requirements.Get(corev1.LabelInstanceTypeStable)
	return func(yield func(candidate) bool) {
		for _, tier := range t.tiers {
			if r := tier[0].row; !names.Has(r.Name) || !resources.Fits(c.Requests, r.allocatable) || r.requirements.Intersects(c.Requirements) != nil {
				continue
			}
			tier = lo.Filter(tier, func(m candidate, _ int) bool { return m.offering.requirements.Intersects(c.Requirements) == nil })
			slices.SortFunc(tier, func(a, b candidate) int { return cmp.Compare(tiebreak(a), tiebreak(b)) })
			for _, m := range tier {
				if !yield(m) {
					return
				}
			}
		}
	}
}

func (t *table) matching(requirements scheduling.Requirements) []candidate {
	var matching []candidate
	for _, r := range t.rows {
		if r.requirements.Intersects(requirements) != nil {
			continue
		}
		for i := range r.offerings {
			if o := &r.offerings[i]; o.requirements.Intersects(requirements) == nil {
				matching = append(matching, candidate{r, o})
			}
		}
	}
	return matching
}

// explainMismatch names a requirement that no size meets, with the values that exist, or else the combination.
func (t *table) explainMismatch(requirements scheduling.Requirements) *backend.Cause {
	all, where := t.matching(nil), t.Location
	if t.Caveat != "" {
		where += " (" + t.Caveat + ")"
	}
	var narrowing []string
	for _, key := range slices.Sorted(maps.Keys(requirements)) {
		switch alone := t.matching(scheduling.NewRequirements(requirements[key])); {
		case len(alone) == 0:
			values := sets.New[string]()
			for _, m := range all {
				values.Insert(m.requirements.Get(key).Values()...).Insert(m.offering.requirements.Get(key).Values()...)
			}
			message := fmt.Sprintf("no size in %s meets %s", where, requirements[key])
			if values.Len() > 0 && values.Len() <= 20 {
				message += "; the values are " + strings.Join(sets.List(values), ", ")
			} else if names := t.respell(labelValues(requirements[key])); len(names) > 0 {
				message += "; write " + strings.Join(names, ", ")
			}
			return &backend.Cause{Reason: ReasonNoMatchingSize, Detail: message}
		case len(alone) < len(all):
			narrowing = append(narrowing, requirements[key].String())
		}
	}
	return &backend.Cause{Reason: ReasonNoMatchingSize, Detail: fmt.Sprintf("no size in %s meets all of: %s", where, strings.Join(narrowing, "; "))}
}

// respell returns the sizes whose names are among the values but for their case.
func (t *table) respell(values []string) []string {
	var names []string
	for _, value := range values {
		if r := t.byName[strings.ToLower(value)]; r != nil && r.Name != value {
			names = append(names, r.Name)
		}
	}
	return names
}

// lacksLabel has a cause if the consumer requires a label that neither the platform nor the consumer puts on the Node.
func (t *table) lacksLabel(c Requester) *backend.Cause {
	absent := t.absentLabels(c)
	for _, key := range slices.Sorted(maps.Keys(absent)) {
		if wanted, ok := c.Requirements[key]; ok && absent.Intersects(scheduling.NewRequirements(wanted)) != nil {
			return &backend.Cause{Reason: ReasonNoMatchingSize, Detail: fmt.Sprintf(
				"no size in %s meets %s, because these nodes do not get that label unless the NodePool's template sets it", t.Location, wanted)}
		}
	}
	return nil
}

func (t *table) explainMisfit(matching []candidate, requests corev1.ResourceList) *backend.Cause {
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if !resources.IsZero(requests[name]) && !slices.ContainsFunc(t.rows, func(r *row) bool { return !resources.IsZero(r.capacity[name]) }) {
			return &backend.Cause{Reason: ReasonResourceNotOffered, Detail: fmt.Sprintf(
				"%s is asked for, and Joiner expects that resource on no size of this NodeClass", name)}
		}
	}
	most := resources.MaxResources(lo.Map(matching, func(m candidate, _ int) corev1.ResourceList { return m.allocatable })...)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if wanted, limit := requests[name], most[name]; wanted.Cmp(limit) > 0 {
			cause := &backend.Cause{Reason: ReasonTooLarge, Detail: fmt.Sprintf("%s of %s is asked for, and no allowed size has more than %s for pods", &wanted, name, &limit)}
			if name == corev1.ResourceEphemeralStorage {
				cause.Remedy = "give the NodeClass a larger disk"
			}
			return cause
		}
	}
	return &backend.Cause{Reason: ReasonTooLarge, Detail: "no allowed size has room for all of " + resources.String(requests)}
}
