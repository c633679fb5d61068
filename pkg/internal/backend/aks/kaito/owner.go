package kaito

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The labels of KAITO's Karpenter mode, in which each Workspace has a static NodePool.
const (
	// LabelPoolWorkspace and LabelPoolNamespace are in the NodePool's template.
	LabelPoolWorkspace = "karpenter." + group + "/workspace-name"
	LabelPoolNamespace = "karpenter." + group + "/workspace-namespace"
	// LabelManagedBy is "kaito" on a NodePool that KAITO made.
	LabelManagedBy = "karpenter." + group + "/managed-by"
)

// The kinds of object for which KAITO asks for nodes.
const (
	KindWorkspace = "Workspace"
	KindRAGEngine = "RAGEngine"
)

// NoZone is the zone label of an AKS node that is in no zone.
const NoZone = "0"

// OwnerRef names a Workspace or a RAGEngine.
// +kubebuilder:object:generate=false
type OwnerRef struct {
	Kind, Namespace, Name string
}

func (r OwnerRef) String() string { return r.Kind + " " + r.Namespace + "/" + r.Name }

// OwnerOf reads the owner from the labels of a claim or a NodePool's template, in either of KAITO's modes.
// The second result is the label that holds the owner's name, which tells the mode. It is empty if there is no owner.
func OwnerOf(labels map[string]string) (OwnerRef, string) {
	for _, keys := range []OwnerRef{
		{KindWorkspace, LabelPoolNamespace, LabelPoolWorkspace},
		{KindWorkspace, LabelWorkspace + "namespace", LabelWorkspace},
		{KindRAGEngine, LabelRAGEngine + "namespace", LabelRAGEngine},
	} {
		if ref := (OwnerRef{keys.Kind, labels[keys.Namespace], labels[keys.Name]}); ref.Namespace != "" && ref.Name != "" {
			return ref, keys.Name
		}
	}
	return OwnerRef{}, ""
}

// OwnerObject is what Joiner reads of a Workspace or a RAGEngine.
// +kubebuilder:object:generate=false
type OwnerObject struct {
	unstructured.Unstructured
}

// TargetNodes is the number of nodes that a Workspace needs, or zero if it does not say.
func (o OwnerObject) TargetNodes() int64 {
	n, _, _ := unstructured.NestedInt64(o.Object, "status", "targetNodeCount")
	return n
}

// Selector returns the labels that a Workspace wants on its nodes.
func (o OwnerObject) Selector() map[string]string {
	labels, _, _ := unstructured.NestedStringMap(o.Object, "resource", "labelSelector", "matchLabels")
	return labels
}

// ListOwners returns the objects of a kind. It lists, because the 404 of a single read could also mean that
// the API is gone. meta.IsNoMatchError is true of its error if the cluster does not have the kind.
func ListOwners(ctx context.Context, c client.Reader, kind string, opts ...client.ListOption) (map[OwnerRef]OwnerObject, error) {
	var list unstructured.UnstructuredList
	var err error
	for _, version := range []string{"v1beta1", "v1alpha1"} {
		list.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: version, Kind: kind + "List"})
		if err = c.List(ctx, &list, opts...); !meta.IsNoMatchError(err) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("listing %ss, %w", kind, err)
	}
	owners := make(map[OwnerRef]OwnerObject, len(list.Items))
	for _, item := range list.Items {
		owners[OwnerRef{kind, item.GetNamespace(), item.GetName()}] = OwnerObject{item}
	}
	return owners, nil
}
