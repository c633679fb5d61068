// Package hold keeps core's hands off the nodes while the user or the platform has called a halt.
package hold

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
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

// Guard returns a client for core that deletes a registered claim only while its platform is settled.
// No annotation stops expiry, a command that is under way, or core's reaction to a deleted Node.
func Guard(c client.Client, platforms platform.Set) client.Client {
	return guard{c, platforms}
}

type guard struct {
	client.Client
	platforms platform.Set
}

func (g guard) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	if claim, ok := obj.(*karpv1.NodeClaim); ok && loop.Registered(claim) {
		if p, ok := g.platforms.For(claim.Spec.NodeClassRef); ok {
			if err := p.Inventory.SettledNow(ctx); err != nil {
				return err
			}
		}
	}
	return g.Client.Delete(ctx, obj, opts...)
}
