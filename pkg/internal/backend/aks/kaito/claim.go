package kaito

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// The keys that KAITO and gpu-provisioner use.
const (
	LabelWorkspace         = group + "/workspace"
	LabelRAGEngine         = group + "/ragengine"
	LabelMachineType       = group + "/machine-type"
	LabelCreationTimestamp = group + "/creation-timestamp"
	AnnotationImageFamily  = group + "/node-image-family"

	// NodePool is in the label of each claim, though no such pool exists.
	NodePool = "kaito"
	// ResourceDisk is the request by which a claim gives the size of its OS disk. No Node offers it.
	ResourceDisk = corev1.ResourceStorage
)

const (
	// maxMessage is how much of a cause KAITO copies to its Workspace.
	maxMessage = 256
	// unavailable in a message is what makes a RAGEngine stop waiting.
	unavailable = "all requested instance types were unavailable during launch"
	unknownSize = "UnknownInstanceType"
)

// Is reports whether a claim is of the kind that gpu-provisioner serves.
func Is(claim *karpv1.NodeClaim) bool {
	ref := claim.Spec.NodeClassRef
	return ref != nil && ref.Group == group && ref.Kind == "KaitoNodeClass"
}

// Owner identifies the Workspace or RAGEngine that a claim is for, and is empty if there is none.
// It stays the same when KAITO makes the claim again under another name.
func Owner(claim *karpv1.NodeClaim) string {
	for _, key := range []string{LabelWorkspace, LabelRAGEngine} {
		if name := claim.Labels[key]; name != "" && Is(claim) {
			return key + "/" + claim.Labels[key+"namespace"] + "/" + name
		}
	}
	return ""
}

// Reword returns the failure of a launch as KAITO expects it. A Workspace has one size, so the remedy is another instanceType.
func Reword(c backend.Cause) *backend.Cause {
	const change = "change instanceType"
	// KAITO cuts a long text, and the fields of short must outlive that cut.
	short := backend.Cause{Reason: c.Reason, Until: c.Until}
	switch c.Reason {
	case backend.ReasonQuotaExceeded:
		c.Remedy = "request more under Quotas in the Azure portal, or " + change
	case backend.ReasonSoldOut:
		c.Remedy = change + ", or wait"
	case "SizeNotAvailable":
		short.Reason, c.Remedy = unknownSize, change+", or wait"
	case "NoMatchingSize", "SizeUnusable":
		short.Reason, short.Remedy = unknownSize, change
	}
	if short.Reason == unknownSize || c.Reason == backend.ReasonQuotaExceeded || c.Reason == backend.ReasonSoldOut {
		c.Detail = unavailable + ": " + c.Detail
	}
	short.Detail = lo.Ellipsis(c.Untimed(), maxMessage-len(short.Error()))
	return &short
}
