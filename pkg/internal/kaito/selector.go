package kaito

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// reasonImpossibleLabel is the cause on a claim of KAITO's that asks for a label that its node could not have.
const reasonImpossibleLabel = "ImpossibleLabel"

// impossibleLabel returns a cause if no new node could have one of the claim's labels. KAITO copies a Workspace's
// selector into those labels unchecked, and a machine whose Node cannot take them all would never register.
func (w *Workspaces) impossibleLabel(class backend.NodeClass, claim *karpv1.NodeClaim) *backend.Cause {
	required := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	// Each label is tried alone on a claim that asks only for the size, so that the cause names the right label.
	bare := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{NodeClassRef: claim.Spec.NodeClassRef, Taints: claim.Spec.Taints}}
	bare.Spec.Requirements = lo.Filter(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues, _ int) bool {
		return r.Key == corev1.LabelInstanceTypeStable
	})
	sizeExists := w.mismatch(class, bare) == nil
	for _, key := range slices.Sorted(maps.Keys(claim.Labels)) {
		value := claim.Labels[key]
		bare.Labels = map[string]string{key: value}
		why := w.Backend.CheckLabel(key, value)
		switch {
		case why != nil:
		case karpv1.IsRestrictedLabel(key) != nil || key == v1alpha1.LabelNodeClaimUID || key == kaitoapi.LabelCreationTimestamp:
			why = errors.New("each node gets a value of its own")
		case !required.Get(key).Has(value):
			why = errors.New("the claim requires another value")
		case sizeExists:
			why = w.mismatch(class, bare)
		}
		if why != nil {
			return &backend.Cause{Reason: reasonImpossibleLabel, Detail: fmt.Sprintf(
				"no new node can have the label %s=%s, so recreate the Workspace without it in labelSelector: %s", key, value, why)}
		}
	}
	return nil
}

// mismatch returns an error if no offering suits the claim, whether open or not.
func (w *Workspaces) mismatch(class backend.NodeClass, claim *karpv1.NodeClaim) error {
	_, err := w.Types.Choose(class, offerings.ForNodeClaim(claim))
	if cause, ok := errors.AsType[*backend.Cause](err); ok && cause.Reason == offerings.ReasonNoMatchingSize {
		return cause
	}
	return nil
}
