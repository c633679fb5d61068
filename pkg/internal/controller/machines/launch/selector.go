package launch

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// ReasonImpossibleLabel is the cause on a claim of KAITO's that asks for a label that its node could not have.
const ReasonImpossibleLabel = "ImpossibleLabel"

// ImpossibleLabel returns a cause if no new node could have one of the claim's labels. KAITO copies a Workspace's
// selector into them unchecked, and a machine whose Node cannot take them all would never register.
func (l *Launcher) ImpossibleLabel(class backend.NodeClass, claim *karpv1.NodeClaim) *backend.Cause {
	required := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	// Each label is tried alone on a claim that asks only for the size, so that the cause names the right one.
	bare := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{NodeClassRef: claim.Spec.NodeClassRef, Taints: claim.Spec.Taints}}
	bare.Spec.Requirements = lo.Filter(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues, _ int) bool {
		return r.Key == corev1.LabelInstanceTypeStable
	})
	sizeExists := l.mismatch(class, bare) == nil
	for _, key := range slices.Sorted(maps.Keys(claim.Labels)) {
		value := claim.Labels[key]
		bare.Labels = map[string]string{key: value}
		why := l.backend.CheckLabel(key, value)
		switch {
		case why != nil:
		case karpv1.IsRestrictedLabel(key) != nil || key == v1alpha1.LabelNodeClaimUID || key == kaito.LabelCreationTimestamp:
			why = errors.New("each node gets a value of its own")
		case !required.Get(key).Has(value):
			why = errors.New("the claim requires another value")
		case sizeExists:
			why = l.mismatch(class, bare)
		}
		if why != nil {
			return &backend.Cause{Reason: ReasonImpossibleLabel, Detail: fmt.Sprintf(
				"no new node can have the label %s=%s, so recreate the Workspace without it in labelSelector: %s", key, value, why)}
		}
	}
	return nil
}

// mismatch returns an error if no offering suits the claim, whether open or not.
func (l *Launcher) mismatch(class backend.NodeClass, claim *karpv1.NodeClaim) error {
	_, err := l.types.Choose(class, offerings.ForNodeClaim(claim))
	if cause, ok := errors.AsType[*backend.Cause](err); ok && cause.Reason == offerings.ReasonNoMatchingSize {
		return cause
	}
	return nil
}
