package backend

import corev1 "k8s.io/api/core/v1"

// Adviser is a back end whose platform announces on a Node what may happen to its machine, such as maintenance or a risk of eviction.
type Adviser interface {
	// Advisories returns the platform's announcements in its own words. Only EvictionNotice tells whether the machine will go.
	Advisories(node *corev1.Node) []string
}
