// Package event builds Kubernetes events that are not repeated while their message stays the same.
// It imports nothing of Joiner's.
package event

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
)

// maxMessage is a little below the API server's limit on an event's message, to leave room for multi-byte characters.
const maxMessage = 1000

// Normal reports what Joiner did.
func Normal(obj client.Object, reason, message string) events.Event {
	return build(obj, corev1.EventTypeNormal, reason, message)
}

// Warning reports what a user may need to act on.
func Warning(obj client.Object, reason, message string) events.Event {
	return build(obj, corev1.EventTypeWarning, reason, message)
}

func build(obj client.Object, eventType, reason, message string) events.Event {
	message = lo.Ellipsis(message, maxMessage)
	return events.Event{InvolvedObject: obj, Type: eventType, Reason: reason, Message: message, DedupeValues: []string{string(obj.GetUID()), message}}
}

// Discard is a recorder that drops all events, for simulations.
type Discard struct{}

// Publish implements events.Recorder.
func (Discard) Publish(...events.Event) {}
