package backend

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	_ "github.com/joiner-dev/joiner/pkg/apis/kaito" // Its NodeClass registers itself, as those of v1alpha1 do.
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// NodeClass is any of Joiner's NodeClasses. A back end is only ever given its own kind.
type NodeClass interface {
	status.Object
	NodeClassStatus() *v1alpha1.NodeClassStatus
	Traits() v1alpha1.Traits
}

// HostedClass is a NodeClass that lists the hosts of its machines.
type HostedClass interface {
	// HostSecrets names the Secrets in the controller's namespace that hold the hosts' credentials.
	HostSecrets() []string
	HostStatuses() []v1alpha1.HostStatus
}

// Kind is a kind of NodeClass. Callers must not change it.
type Kind struct {
	schema.GroupVersionKind
	v1alpha1.Traits
	// Empty is an empty NodeClass of the kind, and EmptyList is an empty list of such NodeClasses.
	Empty     NodeClass
	EmptyList client.ObjectList
}

// Kinds returns the NodeClass kinds in the global scheme, whether or not their back ends run, in the order of the back ends' names.
var Kinds = sync.OnceValue(func() (kinds []*Kind) {
	types := scheme.Scheme.AllKnownTypes()
	for gvk, t := range types {
		if class, ok := reflect.TypeAssert[NodeClass](reflect.New(t)); ok {
			list := reflect.New(types[gvk.GroupVersion().WithKind(gvk.Kind+"List")]).Interface().(client.ObjectList)
			kinds = append(kinds, &Kind{GroupVersionKind: gvk, Traits: class.Traits(), Empty: class, EmptyList: list})
		}
	}
	slices.SortFunc(kinds, func(a, b *Kind) int { return cmp.Compare(a.Backend, b.Backend) })
	return kinds
})

var unknownKind Kind

// KindFor looks up a NodeClass kind. It returns the zero Kind, and never nil, for a kind that is not Joiner's.
func KindFor(gk schema.GroupKind) *Kind {
	for _, kind := range Kinds() {
		if kind.GroupKind() == gk {
			return kind
		}
	}
	return &unknownKind
}

// KindOf returns the Kind of the NodeClass that a claim names, or the zero Kind if that NodeClass is not Joiner's.
func KindOf(claim *karpv1.NodeClaim) *Kind {
	if claim.Spec.NodeClassRef == nil {
		return &unknownKind
	}
	return KindFor(claim.Spec.NodeClassRef.GroupKind())
}

// CRD returns the name of the kind's CustomResourceDefinition, which is also the resource's full name in kubectl.
func (k *Kind) CRD() string {
	plural, _ := meta.UnsafeGuessKindToResource(k.GroupVersionKind)
	return plural.GroupResource().String()
}

// List returns the kind's NodeClasses, sorted by name. A kind with ImpliedClass has none, because nobody creates its NodeClass.
func (k *Kind) List(ctx context.Context, c client.Reader) (classes []NodeClass, err error) {
	if k.ImpliedClass {
		return nil, nil
	}
	list := k.EmptyList.DeepCopyObject().(client.ObjectList)
	if err := c.List(ctx, list); err != nil {
		return nil, fmt.Errorf("listing NodeClasses, %w", err)
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		classes = append(classes, item.(NodeClass))
		return nil
	})
	slices.SortFunc(classes, func(a, b NodeClass) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return classes, err
}

// RecreatedFor identifies the object, such as a KAITO Workspace, for which another program recreates the claim after a delete. The result is empty if
// there is no such object, and stays the same even if the new claim has another name.
func RecreatedFor(claim *karpv1.NodeClaim) string {
	for _, key := range KindOf(claim).OwnerLabels {
		if name := claim.Labels[key]; name != "" {
			return key + "/" + claim.Labels[key+"namespace"] + "/" + name
		}
	}
	return ""
}

// OwnerLabels returns the Traits.OwnerLabels of all NodeClass kinds together.
func OwnerLabels() (keys []string) {
	for _, kind := range Kinds() {
		keys = append(keys, kind.OwnerLabels...)
	}
	return keys
}
