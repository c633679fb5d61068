// Package safeguards keeps core's hands off the nodes while the user or the platform has called a halt.
package safeguards

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Switch returns a function that reads the user's hold from the controller's namespace.
func Switch(c client.Reader, namespace string) func(context.Context) string {
	return func(ctx context.Context) string {
		var ns corev1.Namespace
		if err := c.Get(ctx, client.ObjectKey{Name: namespace}, &ns); client.IgnoreNotFound(err) != nil {
			return fmt.Sprintf("namespace %s cannot be read", namespace)
		}
		// In an incident, any value that could mean "stop" does.
		if value, ok := ns.Annotations[v1alpha1.AnnotationHold]; ok && value != "false" {
			return fmt.Sprintf("namespace %s has the annotation %s=%q", namespace, v1alpha1.AnnotationHold, value)
		}
		return ""
	}
}
