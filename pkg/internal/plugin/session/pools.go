package session

import (
	"cmp"
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// ListNodePools returns the NodePools, sorted by name.
func ListNodePools(ctx context.Context, c client.Reader) ([]karpv1.NodePool, error) {
	var list karpv1.NodePoolList
	if err := c.List(ctx, &list); err != nil {
		return nil, Explain(err)
	}
	slices.SortFunc(list.Items, func(a, b karpv1.NodePool) int { return cmp.Compare(a.Name, b.Name) })
	return list.Items, nil
}
