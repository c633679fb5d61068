package v1alpha1

// Annotations that tie a NodeClaim to its machine. Each value starts with the claim's own UID
// and a slash, so that it says nothing about a copy of the claim.
const (
	// AnnotationAdoptedFrom is on a restored claim, and holds the UID of the claim that its machine was made for.
	AnnotationAdoptedFrom = Group + "/adopted-from"
	// AnnotationNameTaken is on a claim that does not own the machine of its name, because that does not suit it.
	AnnotationNameTaken = Group + "/name-taken"
	// AnnotationLaunchMode holds the mode, such as pools or machines, in which the claim's launch was first sent.
	AnnotationLaunchMode = Group + "/launch-mode"
)

// AnnotationEstimated is "true" on a NodeClaim whose resources are an estimate, because its machine is not chosen yet.
const AnnotationEstimated = Group + "/estimated"

// LabelMachine is on the agent pool and Node of a KAITO claim, and repeats the pool's name.
// It shows that Joiner made the pool, should the pool's tags be replaced.
const LabelMachine = Group + "/machine"

// LabelNodeClaim is on any other AKS machine and its Node, and holds the name of its claim, if that fits in a label.
// It lets a restored claim find the machine, should the machine's tags be replaced.
const LabelNodeClaim = Group + "/nodeclaim"
