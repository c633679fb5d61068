package brake

import (
	"encoding/json"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// A workload is what machines are bought for, and it is named by a string. For pods that is WorkloadOf.
// A claim that was made for no pod in particular belongs to its KAITO Workspace, or else to its NodePool.
// In a dynamic NodePool those are the replacements for drift, repair and consolidation.

// attemptsOf returns the workloads that a claim was made for, each with the number of the attempt.
func attemptsOf(claim *karpv1.NodeClaim) map[string]int {
	var attempts map[string]int
	if json.Unmarshal([]byte(claim.Annotations[v1alpha1.AnnotationLaunchedFor]), &attempts) == nil {
		return attempts
	}
	if owner := ownerOf(claim); owner != "" {
		return map[string]int{owner: 1}
	}
	return nil
}

// ownerOf is empty for a user's own claim, which nothing makes again.
func ownerOf(claim *karpv1.NodeClaim) string {
	if backend.KindOf(claim).NoNodePool() {
		return backend.RecreatedFor(claim)
	}
	return claim.Labels[karpv1.NodePoolLabelKey]
}

func setAttempts(claim *karpv1.NodeClaim, attempts map[string]int) {
	claim.Annotations = lo.Assign(claim.Annotations, map[string]string{v1alpha1.AnnotationLaunchedFor: string(lo.Must(json.Marshal(attempts)))})
}
