package v1alpha1

// Annotations that repair writes on a NodeClaim.
const (
	// AnnotationRepair holds, as JSON, the fault for which the node is due for repair, and what the repair waits for.
	AnnotationRepair = Group + "/repair"
	// AnnotationReportedFaults holds, as JSON, the faults that a node reports only for a moment, such as a grave XID.
	// Each counts as present until the node is repaired. Remove the annotation to dismiss them.
	AnnotationReportedFaults = Group + "/reported-faults"
	// AnnotationGPUsSeen is, on a claim of KAITO's, the most GPUs that its node has offered. Fewer count as a loss.
	AnnotationGPUsSeen = Group + "/gpus-seen"
)
