package why

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/planning/dra"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// Reasons of the controller's.
const (
	reasonPlatformBusy    = "PlatformBusy"
	reasonDownloading     = "Downloading"
	reasonHostUnreachable = "HostUnreachable"
)

// trySizes is the part of tryPool that looks at a ready pool's offerings.
func trySizes(d demand, a alternative, pool *karpv1.NodePool, class snapshot.Class) attempt {
	consumer := offerings.ForNodePool(pool)
	consumer.Requirements.Add(a.all().Values()...)
	consumer.Requests = d.requests
	offers := lo.Map(class.Offers(consumer), func(o snapshot.Offer, _ int) snapshot.Offer { return afterDownload(o) })
	matching := len(offers)
	offers = slices.DeleteFunc(offers, func(o snapshot.Offer) bool {
		return !resources.Fits(d.requests, o.Allocatable) || o.Closed != nil && !o.Closed.Temporary
	})
	if len(offers) == 0 {
		_, err := class.Choose(consumer)
		cause, ok := errors.AsType[*backend.Cause](err)
		if !ok || cause.Temporary {
			// A hold is all that Choose tells of, and its end would not help.
			cause = &backend.Cause{Reason: offerings.ReasonNoMatchingSize, Detail: "no size meets " + consumer.Requirements.String()}
			if matching > 0 {
				cause.Reason, cause.Detail = offerings.ReasonTooLarge, "no allowed size has room for "+spell(d.requests)
			}
		}
		return attempt{stage: noSize, causes: []Cause{closure(cause.Reason, dra.WithHint(cause.Error()))}}
	}
	slices.SortStableFunc(offers, func(a, b snapshot.Offer) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Size.Name, b.Size.Name), cmp.Compare(outgrown(a), outgrown(b)), a.Until.Compare(b.Until))
	})

	beside := d.daemonsBySize(pool, class)
	roomy := lo.Filter(offers, func(o snapshot.Offer, _ int) bool {
		return resources.Fits(resources.Merge(d.requests, beside(o.Size.Name).requests()), o.Allocatable)
	})
	if len(roomy) == 0 {
		size := offers[0].Size.Name
		return attempt{stage: noSize, causes: []Cause{closure(offerings.ReasonTooLarge, fmt.Sprintf(
			"the pod would fit a %s, but not beside the DaemonSets, which take %s", size, spell(beside(size).requests())))}}
	}
	clash := beside(roomy[0].Size.Name).portClash(d.pod)
	if roomy = lo.Filter(roomy, func(o snapshot.Offer, _ int) bool { return beside(o.Size.Name).portClash(d.pod) == nil }); len(roomy) == 0 {
		return attempt{stage: noSize, causes: []Cause{*clash}}
	}

	allowed := lo.Filter(roomy, func(o snapshot.Offer, _ int) bool { return overLimit(pool, o) == nil })
	if len(allowed) == 0 {
		causes := []Cause{*overLimit(pool, roomy[0])}
		if !slices.ContainsFunc(roomy, isOpen) {
			causes = append(causes, closures(roomy)...)
		}
		return attempt{stage: short, causes: causes}
	}
	if open, ok := lo.Find(allowed, isOpen); ok {
		return attempt{stage: canLaunch, causes: []Cause{{Reason: ReasonCanLaunch, Temporary: true, Message: describe(open) + " suits the pod, and is open",
			Remedy: "if no NodeClaim appears within a minute, kubectl describe the pod, and run kubectl joiner doctor"}}}
	}
	causes := closures(allowed)
	if open, ok := lo.Find(roomy, isOpen); ok {
		causes = append(causes, *overLimit(pool, open))
	}
	// One way out is enough.
	return attempt{stage: lo.Ternary(slices.ContainsFunc(causes, func(c Cause) bool { return c.Temporary }), passing, short), causes: causes}
}

func isOpen(o snapshot.Offer) bool { return o.Closed == nil }

// afterDownload closes an offering for what its host will still lack once it has the image.
func afterDownload(o snapshot.Offer) snapshot.Offer {
	if full, ok := lo.Find(o.Quotas, func(q snapshot.Quota) bool { return q.Room() == 0 }); ok && lo.FromPtr(o.Closed).Reason == reasonDownloading {
		o.Short, o.Closed = &full, &backend.Cause{Reason: full.Reason, Temporary: true}
	}
	return o
}

// outgrown puts last a host that would not hold the size even if it were empty, such as one without that GPU.
func outgrown(o snapshot.Offer) int {
	return lo.Ternary(slices.ContainsFunc(o.Quotas, func(q snapshot.Quota) bool { return q.Limit < q.Needed }), 1, 0)
}

// rank puts offerings without a price last.
func rank(o snapshot.Offer) float64 { return cmp.Or(o.Offering.Price, math.MaxFloat64) }

func describe(o snapshot.Offer) string {
	text := o.Offering.CapacityType + " " + o.Size.Name
	if o.Offering.Price > 0 {
		text += " at " + output.Dollars(o.Offering.Price) + " an hour"
	}
	return text
}

func spell(list corev1.ResourceList) string {
	return strings.Join(lo.FilterMap(slices.Sorted(maps.Keys(list)), func(name corev1.ResourceName, _ int) (string, bool) {
		return fmt.Sprintf("%s of %s", new(list[name]), name), name != corev1.ResourcePods
	}), " and ")
}

func overLimit(pool *karpv1.NodePool, o snapshot.Offer) *Cause {
	excess := offerings.OverLimit(corev1.ResourceList(pool.Spec.Limits), pool.Status.Resources, o.Capacity)
	if excess == nil {
		return nil
	}
	return &Cause{
		Reason:  ReasonNodePoolLimit,
		Message: fmt.Sprintf("%s, and a %s would add %s", excess, o.Size.Name, &excess.Added),
		Remedy:  fmt.Sprintf("raise %s in the NodePool's spec.limits to at least %s", excess.Resource, excess.Total()),
	}
}

// closures has a cause for each reason among closed offerings: that of the one to open first, or else the cheapest.
func closures(offers []snapshot.Offer) []Cause {
	var causes []Cause
	for _, alike := range lo.PartitionBy(offers, func(o snapshot.Offer) string { return o.Closed.Reason }) {
		o := slices.MinFunc(alike, func(a, b snapshot.Offer) int { return a.Until.Compare(b.Until) })
		c := closure(o.Closed.Reason, o.Closed.Error())
		if o.Short != nil {
			c.Message = fmt.Sprintf("%s, and a %s needs %d", o.Short, o.Size.Name, o.Short.Needed)
			c.Quota, c.Remedy = o.Short, o.Short.Remedy
		} else if !o.Until.IsZero() {
			c.Message, c.Until = o.Closed.Untimed(), o.Until.In(time.UTC)
		}
		causes = append(causes, c)
	}
	return causes
}

// closure makes a cause of the controller's words. Those of other reasons have their remedy in them.
func closure(reason, message string) Cause {
	c := Cause{Reason: reason, Message: message}
	switch reason {
	case offerings.ReasonTooLarge:
		c.Remedy = "ask for less, or allow larger sizes; kubectl joiner instance-types -o wide shows what each has for pods"
	case offerings.ReasonResourceNotOffered:
		c.Remedy = "check the resource's name; if an agent of yours adds it to nodes, keep such nodes in a static NodePool (spec.replicas)"
	case offerings.ReasonNoMatchingSize:
		c.Remedy = "change the pod's selector or the NodePool's requirements; kubectl joiner instance-types shows the sizes"
	case backend.ReasonSoldOut, "SpotEviction":
		c.Temporary, c.Remedy = true, "wait, or allow more sizes, zones or capacity types"
	case "HostNotRead", reasonDownloading:
		c.Temporary = true
	case reasonPlatformBusy:
		c.Temporary, c.Remedy = true, "wait for the cluster's upgrade or other operation to end, or start the cluster if it is stopped"
	}
	return c
}
