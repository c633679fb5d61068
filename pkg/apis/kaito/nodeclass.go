// Package kaito is the part of KAITO's API that both of Joiner's programs must know: its NodeClass, labels and annotations.
// It may import pkg/apis/v1alpha1.
//
// +kubebuilder:object:generate=true
// +groupName=kaito.sh
// +versionName=v1alpha1
package kaito

import (
	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const group = "kaito.sh"

// GroupVersion identifies the API of KaitoNodeClass.
var GroupVersion = schema.GroupVersion{Group: group, Version: "v1alpha1"}

func init() { v1alpha1.Register(GroupVersion, &KaitoNodeClass{}, &KaitoNodeClassList{}) }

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

// Traits implements backend.NodeClass.
func (*KaitoNodeClass) Traits() v1alpha1.Traits {
	return v1alpha1.Traits{
		Backend: "kaito", Title: "KAITO", Extends: "aks",
		Rights:              []v1alpha1.Rule{{Verbs: "list", Resource: "workspaces." + group}, {Verbs: "list", Resource: "ragengines." + group}},
		ImpliedClass:        true,
		SettingAnnotations:  []string{AnnotationImageFamily},
		IgnoredRequests:     []corev1.ResourceName{ResourceDisk},
		PlaceholderNodePool: NodePool,
		OwnerLabels:         []string{LabelWorkspace, LabelRAGEngine},
		ZoneGroup: func(labels map[string]string) string {
			if owner, key := OwnerOf(labels); key != "" {
				return owner.String()
			}
			return ""
		},
		LateGPUs: true,
	}
}
