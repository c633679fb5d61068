// Package kaito holds what Joiner must know about KAITO in order to stand in for gpu-provisioner.
//
// +kubebuilder:object:generate=true
// +groupName=kaito.sh
// +versionName=v1alpha1
package kaito

import (
	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const group = "kaito.sh"

// Karpenter core resolves kinds in client-go's global scheme.
func init() {
	version := schema.GroupVersion{Group: group, Version: "v1alpha1"}
	metav1.AddToGroupVersion(scheme.Scheme, version)
	scheme.Scheme.AddKnownTypes(version, &KaitoNodeClass{}, &KaitoNodeClassList{})
}

// KaitoNodeClass is the kind that KAITO's NodeClaims refer to. It has no settings, and no
// object of it need exist. The definition is there because Karpenter watches the kind.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kaitonodeclasses,scope=Cluster,shortName=knc
type KaitoNodeClass struct { //nolint:revive // The kind's name is KAITO's.
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Status v1alpha1.NodeClassStatus `json:"status,omitempty"`
}

// KaitoNodeClassList is a list of KaitoNodeClasses.
//
// +kubebuilder:object:root=true
type KaitoNodeClassList struct { //nolint:revive // The kind's name is KAITO's.
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []KaitoNodeClass `json:"items"`
}

// StatusConditions implements status.Object. The conditions are the checks that a launch waits for.
func (in *KaitoNodeClass) StatusConditions(opts ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions(v1alpha1.ConditionCredentialsReady, v1alpha1.ConditionClusterFound, v1alpha1.ConditionSizesReady).For(in, opts...)
}

// GetConditions implements status.Object.
func (in *KaitoNodeClass) GetConditions() []status.Condition { return in.Status.Conditions }

// SetConditions implements status.Object.
func (in *KaitoNodeClass) SetConditions(c []status.Condition) { in.Status.Conditions = c }

// NodeClassStatus implements backend.NodeClass.
func (in *KaitoNodeClass) NodeClassStatus() *v1alpha1.NodeClassStatus { return &in.Status }
