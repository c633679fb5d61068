package kaito

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

// HideNodePool returns a client that never finds a NodePool named "kaito". All of KAITO's claims have that name in their
// label, so any controller that saw such a pool would count them in it, find them drifted, or delete them as surplus.
func HideNodePool(c client.Client) client.Client { return hiding{c} }

type hiding struct{ client.Client }

func (h hiding) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if _, isPool := obj.(*karpv1.NodePool); isPool && key.Name == kaito.NodePool {
		return apierrors.NewNotFound(schema.GroupResource{Group: "karpenter.sh", Resource: "nodepools"}, key.Name)
	}
	return h.Client.Get(ctx, key, obj, opts...)
}

func (h hiding) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := h.Client.List(ctx, list, opts...)
	if pools, ok := list.(*karpv1.NodePoolList); ok {
		pools.Items = slices.DeleteFunc(pools.Items, func(pool karpv1.NodePool) bool { return pool.Name == kaito.NodePool })
	}
	return err
}

// ReservedName says on a NodePool named "kaito" why nothing happens to it.
type ReservedName struct {
	loop.Env
	// Unhidden reads what HideNodePool hides.
	Unhidden  client.Reader
	Platforms platform.Set
}

// Register adds the controller to a manager.
func (c *ReservedName) Register(_ context.Context, m manager.Manager) error {
	return c.Every(m, "reservedname", c.Resync, c.Refuse)
}

// Refuse makes one pass.
func (c *ReservedName) Refuse(ctx context.Context) error {
	const reason, message = "InvalidName", `the name "kaito" is reserved, because KAITO's claims have it in their label ` +
		karpv1.NodePoolLabelKey + "; Joiner ignores this NodePool, so create it under another name"
	var pool karpv1.NodePool
	if err := c.Unhidden.Get(ctx, client.ObjectKey{Name: kaito.NodePool}, &pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	if _, ours := c.Platforms.For(pool.Spec.Template.Spec.NodeClassRef); !ours {
		return nil
	}
	c.Recorder.Publish(event.Warning(&pool, reason, "Can launch nothing: "+message))
	return loop.PatchStatus(ctx, c.Client, &pool, func() {
		// The first of these also makes the pool not Ready, which is what the plug-in's plans go by.
		pool.StatusConditions().SetFalse(karpv1.ConditionTypeValidationSucceeded, reason, message)
		pool.StatusConditions().SetFalse(v1alpha1.NodePoolConditionLaunchable, reason, message)
		pool.Status.Resources, pool.Status.Nodes = nil, new(int64(0))
	})
}
