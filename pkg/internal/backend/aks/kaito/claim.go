package kaito

import (
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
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

// Cause words the failure of a launch as KAITO expects it.
func Cause(reason, message string) (string, string) {
	// The end of a block comes last, and must outlive the cut.
	var tail string
	if i := strings.LastIndex(message, "; next try after "); i >= 0 && len(message)-i < maxMessage/4 {
		message, tail = message[:i], message[i:]
	}
	switch reason {
	case "NoMatchingSize", "SizeNotAvailable", "SizeUnusable":
		reason = "UnknownInstanceType"
		fallthrough
	case "QuotaExceeded", "SoldOut":
		// A Workspace has one size, so the remedy is another instanceType.
		message = unavailable + ": " + strings.NewReplacer(
			"allow other sizes", "change instanceType",
			"allow more sizes or zones", "change instanceType",
		).Replace(message)
	}
	if reason == "UnknownInstanceType" && !strings.Contains(message, "instanceType") {
		tail = "; change instanceType" + tail
	}
	return reason, lo.Ellipsis(message, maxMessage-len(tail)) + tail
}
