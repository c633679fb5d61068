// Package v1alpha1 is Joiner's API: its NodeClasses, labels, annotations and conditions. It imports nothing of Joiner's.
//
// +kubebuilder:object:generate=true
// +groupName=joiner.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Group is the API group of the NodeClasses, and the prefix of Joiner's labels and annotations.
const Group = "joiner.dev"

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// Register adds a NodeClass type to client-go's global scheme, where Karpenter core and Joiner find the kinds.
func Register(version schema.GroupVersion, class, list runtime.Object) {
	metav1.AddToGroupVersion(scheme.Scheme, version)
	scheme.Scheme.AddKnownTypes(version, class, list)
}
