package corecompat

import (
	"context"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
)

// Vetoes are the annotations that tell core neither to disrupt nor to repair a node.
var Vetoes = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true", karpv1.DoNotRepairAnnotationKey: "true"}

// ShowVetoes returns a client for core that adds Vetoes to the copy of a Node in core's cluster state, from which core picks
// nodes to disrupt and repair. They are not stored on the Node, where they could not be told from a user's own.
func ShowVetoes(c client.Client, vetoed func(*corev1.Node) bool) client.Client {
	return vetoClient{c, vetoed}
}

type vetoClient struct {
	client.Client
	vetoed func(*corev1.Node) bool
}

func (c vetoClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, opts...)
	if node, ok := obj.(*corev1.Node); ok && err == nil && c.vetoed(node) && calledBy(ctx, new(informer.NodeController)) {
		node.Annotations = lo.Assign(node.Annotations, Vetoes)
	}
	return err
}
