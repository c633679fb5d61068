// Package v1alpha1 is Joiner's API: its NodeClasses, labels, annotations and conditions. It imports nothing of Joiner's.
//
// +kubebuilder:object:generate=true
// +groupName=joiner.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Group is the API group of the NodeClasses, and the prefix of Joiner's labels and annotations.
const Group = "joiner.dev"

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// Karpenter core resolves kinds in client-go's global scheme.
func init() {
	metav1.AddToGroupVersion(scheme.Scheme, GroupVersion)
	scheme.Scheme.AddKnownTypes(GroupVersion, &AzureNodeClass{}, &AzureNodeClassList{}, &LibvirtNodeClass{}, &LibvirtNodeClassList{})
}
