package backend

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// NodeLabels describes the labels and taints that a platform puts on its Nodes without being asked.
type NodeLabels struct {
	// ClassLabel is the key of the label by which core names the NodeClass of the platform's claims and Nodes.
	ClassLabel string
	// Domain is the prefix that the platform keeps for itself, along with its subdomains.
	Domain string
	// Predicted lists the keys whose kind is PredictedLabel, and Present lists the keys whose kind is PresentLabel.
	Predicted, Present []string
	// Unprefixed maps the keys that the platform also sets without its domain to their usual spelling.
	Unprefixed map[string]string
	// ZoneAlias is a second label key for the zone. An empty value under this key corresponds to NoZone under the standard zone key.
	ZoneAlias, NoZone string
	// EphemeralTaints are on a new Node only until it is ready for pods.
	EphemeralTaints []corev1.Taint
}

// LabelKind says what Joiner knows about a label of a node that it has yet to launch.
type LabelKind int

const (
	// UserLabel is a label that the platform leaves to its users.
	UserLabel LabelKind = iota
	// PredictedLabel is a label whose value, or absence, follows from the size and the offering.
	PredictedLabel
	// PresentLabel is a label that every node has, with a value that cannot be known in advance.
	PresentLabel
	// UnknownLabel is any other label in the platform's domain. A node may or may not have it.
	UnknownLabel
)

func (l *NodeLabels) KindOf(key string) LabelKind {
	if full, ok := l.Unprefixed[key]; ok {
		key = full
	}
	switch domain, _, hasDomain := strings.Cut(key, "/"); {
	case !hasDomain || domain != l.Domain && !strings.HasSuffix(domain, "."+l.Domain):
		return UserLabel
	case slices.Contains(l.Predicted, key):
		return PredictedLabel
	case slices.Contains(l.Present, key):
		return PresentLabel
	default:
		return UnknownLabel
	}
}

// PredictedUnprefixed returns the predicted keys that have no domain.
func (l *NodeLabels) PredictedUnprefixed() (keys []string) {
	for short, full := range l.Unprefixed {
		if slices.Contains(l.Predicted, full) {
			keys = append(keys, short)
		}
	}
	return keys
}
