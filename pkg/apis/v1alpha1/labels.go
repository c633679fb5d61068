package v1alpha1

// Labels that describe a node's size. All of them work in requirements and node selectors.
const (
	// LabelInstanceFamily is the family of the size, such as D or NC.
	LabelInstanceFamily = Group + "/instance-family"
	// LabelInstanceCPU is the number of vCPUs.
	LabelInstanceCPU = Group + "/instance-cpu"
	// LabelInstanceMemory is the nominal memory in MiB.
	LabelInstanceMemory = Group + "/instance-memory"
	// LabelInstanceGPUCount is the number of GPUs. Like all GPU labels, it is absent from sizes without one.
	LabelInstanceGPUCount = Group + "/instance-gpu-count"
	// LabelInstanceGPUName is the GPU model, such as a100, h100 or t4.
	LabelInstanceGPUName = Group + "/instance-gpu-name"
	// LabelInstanceGPUManufacturer is nvidia or amd.
	LabelInstanceGPUManufacturer = Group + "/instance-gpu-manufacturer"
	// LabelInstanceGPUMemory is the memory of one GPU in MiB.
	LabelInstanceGPUMemory = Group + "/instance-gpu-memory"
	// LabelInstanceGPUFractional is "true" on sizes that have part of a card and "false" on all others.
	// Such sizes are offered only to a NodePool that names them or allows "true" here.
	LabelInstanceGPUFractional = Group + "/instance-gpu-fractional"
)

// LabelNodeClaimUID is on a Node from the moment it joins, and names the claim that it was made for.
const LabelNodeClaimUID = Group + "/nodeclaim-uid"

// Annotations that users set.
const (
	// AnnotationPaused, when "true" on a NodeClass, stops Joiner's drift and in-place changes for its machines.
	AnnotationPaused = Group + "/paused"
)

// Annotations that Joiner writes on a NodeClaim.
const (
	// AnnotationHourlyPrice is the list price at launch, in US dollars. It is absent when unknown.
	AnnotationHourlyPrice = Group + "/hourly-price"
	// AnnotationNodeClassHash is the hash of the NodeClass that the machine was made from.
	AnnotationNodeClassHash = Group + "/nodeclass-hash"
	// AnnotationNodeClassHashVersion names the hash's algorithm. Only hashes of one version are compared.
	AnnotationNodeClassHashVersion = Group + "/nodeclass-hash-version"
	// AnnotationNodeClassFields holds the hashed fields as JSON, so that drift can say what differs.
	AnnotationNodeClassFields = Group + "/nodeclass-fields"
	// AnnotationLaunchFailure is "Reason: message" on a claim whose launch was given up.
	AnnotationLaunchFailure = Group + "/launch-failure"
)

// TerminationFinalizer keeps a NodeClass until its last NodeClaim is gone.
const TerminationFinalizer = Group + "/termination"
