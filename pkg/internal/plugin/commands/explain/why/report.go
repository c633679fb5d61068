// Package why works out why a pod is pending, and why a node is stuck or stays.
package why

import (
	"slices"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// Report is the output of explain. Scripts rely on its JSON form, so fields may only be added.
type Report struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace,omitempty"`
	Name      string  `json:"name"`
	Verdict   Verdict `json:"verdict"`
	// Summary continues a sentence that starts with the object's name.
	Summary string `json:"summary"`
	// Causes has the most telling one first.
	Causes []Cause `json:"causes"`
	// Warnings say what could not be looked at.
	Warnings []string `json:"warnings,omitempty"`
}

// Verdict says whether a user has anything to do.
type Verdict string

// The verdicts.
const (
	OK          Verdict = "OK"
	Waiting     Verdict = "Waiting"
	NeedsAction Verdict = "NeedsAction"
)

// Cause is one thing that stands in the way.
type Cause struct {
	// Reason is one of the constants below, or a reason of the controller's, such as QuotaExceeded.
	Reason string `json:"reason"`
	// NodePools are those that the cause holds for.
	NodePools []string `json:"nodePools,omitempty"`
	// NodeClaim is the claim that a pod waits for.
	NodeClaim string `json:"nodeClaim,omitempty"`
	Message   string `json:"message"`
	Remedy    string `json:"remedy,omitempty"`
	// Temporary means that time alone ends it.
	Temporary bool            `json:"passing"`
	Until     time.Time       `json:"until,omitzero"`
	Quota     *snapshot.Quota `json:"quota,omitempty"`
}

// Reasons for which a pod waits.
const (
	ReasonControllerNotRunning   = "ControllerNotRunning"
	ReasonNotStarted             = "NotStarted"
	ReasonSchedulingGated        = "SchedulingGated"
	ReasonAwaitingScheduler      = "AwaitingScheduler"
	ReasonPreempting             = "Preempting"
	ReasonDaemonSetPod           = "DaemonSetPod"
	ReasonVolumeUnusable         = pending.ReasonVolumeUnusable
	ReasonResourceClaimMissing   = "ResourceClaimMissing"
	ReasonUnsupportedSelector    = "UnsupportedSelector"
	ReasonHostPortTaken          = "HostPortTaken"
	ReasonExpectedOnNode         = "ExpectedOnNode"
	ReasonNoNodePool             = "NoNodePool"
	ReasonStaticNodePool         = "StaticNodePool"
	ReasonNodePoolNotReady       = "NodePoolNotReady"
	ReasonNodeClassNotReady      = "NodeClassNotReady"
	ReasonTaintNotTolerated      = "TaintNotTolerated"
	ReasonRequirementMismatch    = "RequirementMismatch"
	ReasonNVIDIALabel            = "NVIDIALabel"
	ReasonNodePoolLimit          = offerings.ReasonNodePoolLimit
	ReasonSizesUnknown           = "SizesUnknown"
	ReasonCanLaunch              = "CanLaunch"
	ReasonWaitingForSmallerNodes = "WaitingForSmallerNodes"
	ReasonFailedScheduling       = "FailedScheduling"
)

// Reasons for which a node is not up.
const (
	ReasonLaunching        = "Launching"
	ReasonBooting          = "Booting"
	ReasonInitializing     = "Initializing"
	ReasonGPUNotAdvertised = "GPUNotAdvertised"
	ReasonNodeNotReady     = "NodeNotReady"
	ReasonNeedsRepair      = "NeedsRepair"
)

// Reasons for which a node stays.
const (
	ReasonHeld                  = "Held"
	ReasonDoNotDisrupt          = "DoNotDisrupt"
	ReasonPodDisruptionBudget   = "PodDisruptionBudget"
	ReasonDisruptionBudget      = "DisruptionBudget"
	ReasonConsolidationDisabled = "ConsolidationDisabled"
	ReasonConsolidateAfter      = "ConsolidateAfter"
	ReasonInUse                 = "InUse"
	ReasonDisrupting            = "Disrupting"
	ReasonDraining              = "Draining"
	ReasonVolumesAttached       = "VolumesAttached"
	ReasonDeletingMachine       = "DeletingMachine"
	ReasonOrphanedMachine       = "OrphanedMachine"
)

// verdictOf is for causes that must all end.
func verdictOf(causes []Cause) Verdict {
	if slices.ContainsFunc(causes, func(c Cause) bool { return !c.Temporary }) {
		return NeedsAction
	}
	return Waiting
}
