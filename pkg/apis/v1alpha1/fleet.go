package v1alpha1

const (
	// AnnotationSplit, when "false" on a NodePool, has its claims launched as Karpenter packs them.
	AnnotationSplit = Group + "/split"
	// AnnotationGoesFirst is written on a NodeClaim whose pods must be bound before the larger machines of its split start.
	AnnotationGoesFirst = Group + "/goes-first"
)
