package provider

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

// NoDriftWithoutClass returns a client for core that marks no claim as drifted while its NodePool names a class that
// does not exist. Core finds that drift itself, so a misspelt name would have it drain nodes that the pool cannot replace.
func NoDriftWithoutClass(c client.Client, platforms platform.Set) client.Client {
	return driftClient{c, platforms}
}

type driftClient struct {
	client.Client
	platforms platform.Set
}

func (d driftClient) Status() client.SubResourceWriter { return driftWriter{d.Client.Status(), d} }

type driftWriter struct {
	client.SubResourceWriter
	client driftClient
}

func (w driftWriter) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	if claim, ok := obj.(*karpv1.NodeClaim); ok && loop.Condition(claim, karpv1.ConditionTypeDrifted).IsTrue() && w.client.poolLacksClass(ctx, claim) {
		if err := claim.StatusConditions().Clear(karpv1.ConditionTypeDrifted); err != nil {
			return err
		}
	}
	return w.SubResourceWriter.Patch(ctx, obj, patch, opts...)
}

func (d driftClient) poolLacksClass(ctx context.Context, claim *karpv1.NodeClaim) bool {
	var pool karpv1.NodePool
	if d.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, &pool) != nil {
		return false
	}
	ref := pool.Spec.Template.Spec.NodeClassRef
	p, ours := d.platforms.For(ref)
	if !ours {
		return false
	}
	_, err := p.Class(ctx, d, ref)
	return apierrors.IsNotFound(err)
}
