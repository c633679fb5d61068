package kaito

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// ownerObject is what Joiner reads of a Workspace or a RAGEngine.
type ownerObject struct {
	unstructured.Unstructured
}

// TargetNodes is the number of nodes that a Workspace needs, or zero if it does not say.
func (o ownerObject) TargetNodes() int64 {
	n, _, _ := unstructured.NestedInt64(o.Object, "status", "targetNodeCount")
	return n
}

// Selector returns the labels that a Workspace wants on its nodes.
func (o ownerObject) Selector() map[string]string {
	labels, _, _ := unstructured.NestedStringMap(o.Object, "resource", "labelSelector", "matchLabels")
	return labels
}

// listOwners returns the Workspaces or RAGEngines. It lists them, because the 404 of a single read could also mean that KAITO's API is gone.
// If the cluster does not have the kind, meta.IsNoMatchError is true of the error.
func listOwners(ctx context.Context, c client.Reader, kind string, opts ...client.ListOption) (map[kaitoapi.OwnerRef]ownerObject, error) {
	var list unstructured.UnstructuredList
	var err error
	for _, version := range []string{"v1beta1", "v1alpha1"} {
		list.SetGroupVersionKind(schema.GroupVersionKind{Group: kaitoapi.GroupVersion.Group, Version: version, Kind: kind + "List"})
		if err = c.List(ctx, &list, opts...); !meta.IsNoMatchError(err) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("listing %ss, %w", kind, err)
	}
	owners := make(map[kaitoapi.OwnerRef]ownerObject, len(list.Items))
	for _, item := range list.Items {
		owners[kaitoapi.OwnerRef{Kind: kind, Namespace: item.GetNamespace(), Name: item.GetName()}] = ownerObject{item}
	}
	return owners, nil
}

// isOwnClaim reports whether KAITO itself made a claim, as it does for gpu-provisioner. In its Karpenter mode, a NodePool makes them.
func isOwnClaim(claim *karpv1.NodeClaim) bool {
	return backend.KindOf(claim).Group == kaitoapi.GroupVersion.Group
}

// fromKAITO reports whether KAITO asked for the claim, in either of its modes.
func fromKAITO(claim *karpv1.NodeClaim) bool {
	_, key := kaitoapi.OwnerOf(claim.Labels)
	return key != "" || isOwnClaim(claim)
}
