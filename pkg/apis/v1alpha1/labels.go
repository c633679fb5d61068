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

// LabelReservation names the host and shape of a libvirt node, whose capacity type is "reserved".
const LabelReservation = Group + "/reservation"

// LabelNodeClaimUID is on a Node from the moment it joins, and names the claim that it was made for.
const LabelNodeClaimUID = Group + "/nodeclaim-uid"

// Annotations that users set.
const (
	// AnnotationPaused, when "true" on a NodeClass, stops Joiner's drift and in-place changes for its machines.
	AnnotationPaused = Group + "/paused"
	// AnnotationHold, on the controller's namespace, stops Joiner from deleting or rebooting any
	// machine. Its value is shown as the reason; only "false" does not hold.
	AnnotationHold = Group + "/hold"
	// AnnotationEvictOnFault, when "true" on a do-not-disrupt pod or its Node, lets repair evict the pod from a Ready node.
	AnnotationEvictOnFault = Group + "/evict-on-fault"
)

// Annotations that Joiner writes on a NodeClaim.
const (
	// AnnotationHourlyPrice is the list price at launch, in US dollars. It is absent when unknown.
	AnnotationHourlyPrice = Group + "/hourly-price"
	// AnnotationNodeClassFields holds the NodeClass's fields at launch as JSON, so that drift can say what differs.
	AnnotationNodeClassFields = Group + "/nodeclass-fields"
	// AnnotationLaunchFailure is "Reason: message" on a claim whose launch was given up.
	AnnotationLaunchFailure = Group + "/launch-failure"
	// AnnotationPlacement holds, as JSON, the libvirt host and the address that the claim's machine has or is about to get.
	AnnotationPlacement = Group + "/placement"
	// AnnotationDrift says how a drifted claim's machine differs from a new one.
	AnnotationDrift = Group + "/drift"
	// AnnotationAppliedTags lists, as JSON, the keys of the NodeClass's tags that Joiner has put on the machine.
	AnnotationAppliedTags = Group + "/applied-tags"
)

// What Joiner writes on a Node.
const (
	// AnnotationHeld is on a Node during a hold, and afterwards until the Node is Ready or has had time to become so.
	AnnotationHeld = Group + "/held"
	// AnnotationCordoned marks a cordon as Joiner's own, and says why.
	AnnotationCordoned = Group + "/cordoned"
	// NodeConditionNeedsRepair is True once a fault has outlasted its toleration. Its reason is Replace, or such as RebootForGPUMissing.
	NodeConditionNeedsRepair = Group + "/NeedsRepair"
	// TaintResourcesMissing keeps a Node uninitialized until it offers all of its GPUs. Core waits on the key's prefix.
	TaintResourcesMissing = "readiness.k8s.io/joiner-resources"
)

// NodePoolConditionLaunchable is False on a NodePool that can launch nothing at present, and says why.
const NodePoolConditionLaunchable = "Launchable"

// TerminationFinalizer keeps a NodeClass until its last NodeClaim is gone.
const TerminationFinalizer = Group + "/termination"
