package corecompat

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// HideNodePool returns a client that never finds one NodePool, so that core leaves alone the claims that carry its name.
// It must be the manager's client, because core's controllers get the object to reconcile from there.
func HideNodePool(c client.Client, name string) client.Client { return hiding{c, name} }

type hiding struct {
	client.Client
	name string
}

func (h hiding) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if _, isPool := obj.(*karpv1.NodePool); isPool && key.Name == h.name {
		return apierrors.NewNotFound(schema.GroupResource{Group: "karpenter.sh", Resource: "nodepools"}, key.Name)
	}
	return h.Client.Get(ctx, key, obj, opts...)
}

func (h hiding) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := h.Client.List(ctx, list, opts...)
	if pools, ok := list.(*karpv1.NodePoolList); ok {
		pools.Items = slices.DeleteFunc(pools.Items, func(pool karpv1.NodePool) bool { return pool.Name == h.name })
	}
	return err
}
