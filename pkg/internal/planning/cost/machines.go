package cost

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// MachineList is one platform's machines. It is stored in the snapshot.
type MachineList struct {
	// Machines is sorted by name.
	Machines []Machine `json:"Machines"`
	// Estimated means that the platform has never been listed, so that Machines is only what the claims suggest.
	Estimated bool `json:"Estimated,omitempty"`
	// UserFreeze and PlatformHold say why no machine is deleted, if so.
	UserFreeze     string `json:"UserHold,omitempty"`
	PlatformFreeze string `json:"PlatformHold,omitempty"`
}

// Machine is a machine that exists on a platform.
type Machine struct {
	Name  backend.MachineID `json:"Name,omitempty"`
	State backend.State     `json:"State,omitempty"`
	// NodeClaim names the claim that owns the machine. For an orphan, it names the claim that did.
	NodeClaim string `json:"NodeClaim,omitempty"`
	Orphan    bool   `json:"Orphan,omitempty"`
	// Foreign means that another controller made the orphan, so that Joiner will not delete it.
	Foreign bool `json:"Foreign,omitempty"`
	// Spare means that the orphan is a second machine of its claim. Its size and price are assumed to be those of the first.
	Spare bool `json:"Spare,omitempty"`
	// Nodes is set only for a machine without a claim.
	Nodes []string `json:"Nodes,omitempty"`
	// Failure is set if the platform calls the machine failed, or its launch was given up.
	Failure string `json:"Failure,omitempty"`

	NodePool     string `json:"NodePool,omitempty"`
	Size         string `json:"Size,omitempty"`
	CapacityType string `json:"CapacityType,omitempty"`
	// Price is for all of its running VMs, in US dollars an hour. It is zero if it is unknown.
	Price float64 `json:"Price,omitempty"`
	// RunningVMs is nil in the usual case of exactly one VM.
	RunningVMs *int `json:"RunningVMs,omitempty"`
}

// VMs is the number of VMs that are billed for the machine.
func (m Machine) VMs() int { return lo.FromPtrOr(m.RunningVMs, 1) }

// Unserved is a NodeClaim, or a Node without one, that the controller does not look after, or may not remove. It is stored in the snapshot.
type Unserved struct {
	Machine
	Backend string `json:"Backend"`
	// Billed means that it seems to have a machine, and that no MachineList includes that machine.
	Billed  bool   `json:"Billed,omitempty"`
	Reason  string `json:"Reason"`
	Message string `json:"Message"`
	Remedy  string `json:"Remedy"`
}

// Billed returns the unserved machines that add to the cost.
func Billed(unserved []Unserved) []Machine {
	return lo.FilterMap(unserved, func(u Unserved, _ int) (Machine, bool) { return u.Machine, u.Billed })
}

// Estimate returns the machine that a claim describes, and whether it seems to have one. It is for when the platform cannot be asked.
func Estimate(claim *karpv1.NodeClaim) (Machine, bool) {
	m := Machine{
		NodeClaim: claim.Name, NodePool: claim.Labels[karpv1.NodePoolLabelKey],
		Size: claim.Labels[corev1.LabelInstanceTypeStable], CapacityType: claim.Labels[karpv1.CapacityTypeLabelKey], Price: ClaimPrice(claim),
	}
	return m, claim.Status.ProviderID != "" && m.Size != "" && claim.Annotations[v1alpha1.AnnotationLaunchFailure] == ""
}
