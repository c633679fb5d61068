// Package events reads the events that core puts on pods, which have their data only in their messages.
// The plug-in links it, so it may import none of core's controllers and nothing of Joiner's.
package events

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	core "sigs.k8s.io/karpenter/pkg/events"
)

// IsNomination reports whether the event says where core expects a pod to run.
func IsNomination(e corev1.Event) bool { return e.Reason == core.Nominated }

// Nominee parses a nomination's message, "Pod should schedule on: nodeclaim/A, node/B". A name that the message lacks is empty.
func Nominee(e corev1.Event) (nodeClaim, node string) {
	names := map[string]string{}
	for word := range strings.FieldsSeq(e.Message) {
		kind, name, _ := strings.Cut(strings.TrimSuffix(word, ","), "/")
		names[kind] = name
	}
	return names["nodeclaim"], names["node"]
}

// IsSchedulingFailure reports whether the event says why core plans no node for a pod. kube-scheduler's own events have the same reason.
func IsSchedulingFailure(e corev1.Event) bool {
	return e.Reason == core.FailedScheduling && strings.HasPrefix(e.Message, "Failed to schedule pod")
}

// ExceedsVolumeLimit reports whether a scheduling failure says that no size can attach all of the pod's volumes.
func ExceedsVolumeLimit(e corev1.Event) bool {
	return strings.Contains(e.Message, "exceed volume limit")
}
