package v1alpha1

// Annotations that repair writes on a NodeClaim.
const (
	// AnnotationRepair holds, as JSON, the fault for which the node is due for repair, and what the repair waits for.
	AnnotationRepair = Group + "/repair"
	// AnnotationReportedFaults holds, as JSON, the faults that a node reports only for a moment, such as a grave XID.
	// Each counts as present until the node is repaired. Remove the annotation to dismiss them.
	AnnotationReportedFaults = Group + "/reported-faults"
	// AnnotationGPUsSeen marks a claim of KAITO's whose node has offered all of its GPUs, so that fewer count as a loss.
	AnnotationGPUsSeen = Group + "/gpus-seen"
)
