package aks

import (
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var noticeTime = regexp.MustCompile(`\w{3}, \d{2} \w{3} \d{4} \d{2}:\d{2}:\d{2} (GMT|UTC)`)

// EvictionNotice implements backend.Machines. AKS's Node Problem Detector copies scheduled events into
// conditions. VMEventScheduled also stands for a freeze of a few seconds, so it counts only if it names a Preempt.
func (b *Backend) EvictionNotice(node *corev1.Node) (time.Time, bool) {
	for _, c := range node.Status.Conditions {
		if c.Status != corev1.ConditionTrue {
			continue
		}
		if c.Type == "PreemptionScheduled" || c.Type == "VMEventScheduled" && strings.HasPrefix(c.Message, "Preempt Scheduled") {
			deadline, _ := time.Parse(time.RFC1123, noticeTime.FindString(c.Message))
			return deadline, true
		}
	}
	return time.Time{}, false
}
