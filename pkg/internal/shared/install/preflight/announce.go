package preflight

import (
	"context"
	"errors"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Announce puts a failed review on the NodeClasses. Normally the NodeClass controller does that, but it never starts
// if a cache lacks its rights.
func (m *Monitor) Announce(ctx context.Context) error {
	check := m.Check()
	if check.Status != metav1.ConditionFalse {
		return nil
	}
	classes, err := Classes(ctx, m.Client, m.Features.Kinds)
	for _, class := range classes {
		err = errors.Join(err, m.announce(ctx, class, check))
	}
	return err
}

// announce writes the condition by hand, because the library's setter would also rewrite Ready.
func (m *Monitor) announce(ctx context.Context, class backend.NodeClass, check backend.Check) error {
	before := class.DeepCopyObject().(client.Object)
	now := status.Condition{
		Type: check.Type, Status: check.Status, Reason: check.Reason, Message: check.Message,
		ObservedGeneration: class.GetGeneration(), LastTransitionTime: metav1.Now(),
	}
	others := slices.DeleteFunc(class.GetConditions(), func(was status.Condition) bool {
		if was.Type == now.Type && was.Status == now.Status {
			now.LastTransitionTime = was.LastTransitionTime
		}
		return was.Type == now.Type
	})
	class.SetConditions(append(others, now))
	return m.Client.Status().Patch(ctx, class, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
