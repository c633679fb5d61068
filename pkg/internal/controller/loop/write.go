package loop

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/drift"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// Patch applies a change to an object's metadata or spec.
// It writes nothing if nothing changed, and fails with a conflict if obj is out of date.
func Patch(ctx context.Context, c client.Client, obj client.Object, change func()) error {
	if patch := diff(obj, change); patch != nil {
		return c.Patch(ctx, obj, patch)
	}
	return nil
}

// PatchStatus is Patch for the status.
func PatchStatus(ctx context.Context, c client.Client, obj client.Object, change func()) error {
	if patch := diff(obj, change); patch != nil {
		return c.Status().Patch(ctx, obj, patch)
	}
	return nil
}

func diff(obj client.Object, change func()) client.Patch {
	before := obj.DeepCopyObject().(client.Object)
	if change(); equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// Delete deletes an object only if it has not changed since it was read, so a decision made on a stale copy fails with a conflict.
func Delete(ctx context.Context, c client.Client, obj client.Object) error {
	return client.IgnoreNotFound(c.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}))
}

// NodeFailed records that a machine gave no working node, so that launches
// back off and a roll-out can stop. Recording it again changes nothing.
func (e Env) NodeFailed(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, m backend.Machine, cause string) error {
	e.Types.NodeFailed(class, offerings.ForNodeClaim(claim), m, cause)
	if backend.KindOf(claim).ImpliedClass {
		return nil
	}
	return e.updateClassStatus(ctx, class, func(live backend.NodeClass) {
		drift.RecordFailure(e.Backend, live, m, hasGPU(claim), cause, e.Clock.Now())
	})
}

// NodeWorks records that a node came up at the given time, which can end the back-off and the stop that NodeFailed began.
func (e Env) NodeWorks(ctx context.Context, class backend.NodeClass, claim *karpv1.NodeClaim, m backend.Machine, since time.Time) error {
	e.Types.NodeWorks(offerings.ForNodeClaim(claim), hasGPU(claim), since)
	if !drift.Disproves(class.NodeClassStatus().FailedNodes, m, hasGPU(claim), since) {
		return nil
	}
	return e.updateClassStatus(ctx, class, func(live backend.NodeClass) {
		if s := live.NodeClassStatus(); drift.Disproves(s.FailedNodes, m, hasGPU(claim), since) {
			s.FailedNodes = nil
		}
	})
}

func hasGPU(claim *karpv1.NodeClaim) bool { return claim.Labels[v1alpha1.LabelInstanceGPUCount] != "" }

func (e Env) updateClassStatus(ctx context.Context, class backend.NodeClass, change func(backend.NodeClass)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live := e.Backend.NewNodeClass()
		if err := e.Live.Get(ctx, client.ObjectKeyFromObject(class), live); err != nil {
			return client.IgnoreNotFound(err)
		}
		return PatchStatus(ctx, e.Client, live, func() { change(live) })
	})
}

// CountFailure adds a failed launch to the metrics.
func (e Env) CountFailure(reason string) { launch.CountFailure(e.Backend, reason) }
