package aks

import (
	"regexp"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
)

const (
	noticeLayout = "Mon, 2 Jan 2006 15:04:05 MST"
	// outlivedAfter is how long past an eviction's deadline the kubelet must still report for Joiner to ignore the notice.
	outlivedAfter = 15 * time.Minute
)

var (
	noticeTime = regexp.MustCompile(`\w{3}, +\d{1,2} \w{3} \d{4} \d{2}:\d{2}:\d{2} (GMT|UTC)`)
	preempt    = regexp.MustCompile(`^\s*Preempt (Scheduled|Started)`)
)

// scheduledEvents returns the conditions in which AKS's Node Problem Detector shows Azure's scheduled events.
func scheduledEvents(node *corev1.Node) []corev1.NodeCondition {
	return lo.Filter(node.Status.Conditions, func(c corev1.NodeCondition, _ int) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == "PreemptionScheduled" || c.Type == "VMEventScheduled")
	})
}

// EvictionNotice implements backend.Machines. AKS sets the same two conditions for harmless events, such as a
// brief freeze or advice to rebalance, so only the message shows whether the VM will be evicted.
func (b *Backend) EvictionNotice(node *corev1.Node) (time.Time, bool) {
	var deadlines []time.Time
	for _, c := range scheduledEvents(node) {
		// If the message has no readable time, the deadline stays zero.
		deadline, _ := time.Parse(noticeLayout, noticeTime.FindString(c.Message))
		if preempt.MatchString(c.Message) && !outlived(node, c, deadline) {
			deadlines = append(deadlines, deadline)
		}
	}
	return lo.Earliest(deadlines...), len(deadlines) > 0
}

// outlived reports whether a notice is stale: its deadline is long past, and the kubelet has reported since.
func outlived(node *corev1.Node, notice corev1.NodeCondition, deadline time.Time) bool {
	if deadline.IsZero() {
		// Use the heartbeat too, because the transition time does not change when a harmless event turns into an eviction.
		deadline = notice.LastHeartbeatTime.Time
	}
	alive := nodeutils.GetCondition(node, corev1.NodeReady).LastHeartbeatTime
	return !deadline.IsZero() && alive.Sub(lo.Latest(deadline, notice.LastTransitionTime.Time)) > outlivedAfter
}

// Advisories implements backend.Adviser.
func (b *Backend) Advisories(node *corev1.Node) []string {
	return lo.Uniq(lo.Map(scheduledEvents(node), func(c corev1.NodeCondition, _ int) string {
		return lo.CoalesceOrEmpty(strings.TrimSpace(c.Message), string(c.Type))
	}))
}
