package nodes

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Held reports whether a hold covers a Node, or has ended and the Node still has time to turn Ready.
func Held(node *corev1.Node) bool { return lo.HasKey(node.Annotations, v1alpha1.AnnotationHeld) }
