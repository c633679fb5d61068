package repair

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// forgiveAfter is how many tolerations a condition must stay good for its past to be forgotten.
const forgiveAfter = 3

// timeToReport is how long a kubelet gets to correct a Ready condition that is older than the first look at it.
// The controller may have started because the API server has just come back.
const timeToReport = time.Minute

// history is Joiner's own clock for one node's faults. A condition's transition time
// will not do: a fault that flaps, or two checks that take turns, reset it for ever.
type history struct {
	faults map[corev1.NodeConditionType]*fault
	// floor is the earliest time that counts, such as the end of a reboot.
	floor time.Time
	// seen is the last observation.
	seen time.Time
	// held is the last observation during a hold, if that is still on.
	held time.Time

	outage outage
	gpus   gpuLoss
}

type fault struct {
	// bad is the time spent faulty, over all episodes.
	bad      time.Duration
	episodes int
	active   bool
	lastBad  time.Time
	remedy   remedy
	what     string
}

// verdict is a fault that has outlasted its toleration. The zero value is none.
type verdict struct {
	remedy remedy
	fault  corev1.NodeConditionType
	what   string
}

// reason is that of the NeedsRepair condition. A reboot's names the fault, because the reboot
// clears it from the Node, and core copies nothing but this reason to the claim.
func (v verdict) reason() string {
	if v.remedy == reboot {
		return fmt.Sprintf("%sFor%s", reboot, v.fault)
	}
	return v.remedy.String()
}

// observe takes in a node's conditions, and returns the gravest fault that is due.
func (h *history) observe(conditions []corev1.NodeCondition, now time.Time, opts Options) verdict {
	if h.faults == nil {
		h.faults = map[corev1.NodeConditionType]*fault{}
	}
	for _, f := range h.faults {
		if f.active {
			f.bad, f.lastBad = f.bad+now.Sub(h.seen), now
		}
	}
	current := lo.KeyBy(conditions, func(c corev1.NodeCondition) corev1.NodeConditionType { return c.Type })
	var due verdict
	for _, t := range slices.Sorted(maps.Keys(rules)) {
		toleration, on := opts.toleration(t)
		if !on {
			continue
		}
		f := h.track(t, current[t], now, toleration)
		// A fault that came once and went is over. One that keeps coming back is not.
		if f != nil && f.bad >= toleration && (f.active || f.episodes > 1 && now.Sub(f.lastBad) < toleration) && f.remedy > due.remedy {
			due = verdict{f.remedy, t, f.what}
		}
	}
	h.seen = now
	return due
}

func (h *history) track(t corev1.NodeConditionType, c corev1.NodeCondition, now time.Time, toleration time.Duration) *fault {
	f, r := h.faults[t], remedyFor(c)
	if f != nil && !f.active && now.Sub(f.lastBad) >= forgiveAfter*toleration {
		delete(h.faults, t)
		f = nil
	}
	if r == none {
		if f != nil {
			f.active = false
		}
		return f
	}
	if f == nil {
		// What happened before the first look is known only from the condition.
		began := lo.Latest(cmp.Or(c.LastTransitionTime.Time, now), h.floor, h.seen)
		f = &fault{bad: max(now.Sub(began), 0)}
		if t == corev1.NodeReady && h.seen.IsZero() {
			f.bad = min(f.bad, max(toleration-timeToReport, 0))
		}
		h.faults[t] = f
	}
	if !f.active {
		f.episodes++
	}
	f.active, f.lastBad, f.remedy = true, now, max(f.remedy, r)
	f.what = describe(c)
	return f
}

func describe(c corev1.NodeCondition) string {
	if reportedBriefly(c.Type) {
		return strings.TrimSuffix(fmt.Sprintf("%s was reported (%s)", c.Type, cmp.Or(c.Message, c.Reason)), " ()")
	}
	return fmt.Sprintf("%s is %s", c.Type, c.Status)
}
