package status

import (
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
	"github.com/joiner-dev/joiner/pkg/internal/snapshot"
)

// Report is the output of status. Scripts rely on its JSON form, so fields may only be added.
// Prices and costs are in US dollars an hour.
type Report struct {
	Controller Controller `json:"controller"`
	Fleet      Sum        `json:"fleet"`
	NodePools  []NodePool `json:"nodePools"`
	// Nodes has an entry for each NodeClaim, launches under way included.
	Nodes    []Node    `json:"nodes"`
	Blocked  []Blocked `json:"blocked"`
	Warnings []string  `json:"warnings,omitempty"`
}

// Controller is Joiner's own state.
type Controller struct {
	State     plugin.Liveness `json:"state"`
	Namespace string          `json:"namespace,omitempty"`
	Version   string          `json:"version,omitempty"`
}

// Sum adds up nodes.
type Sum struct {
	// Nodes counts the machines that are billed.
	Nodes int `json:"nodes"`
	// Launching counts the claims whose nodes are not up yet.
	Launching int `json:"launching"`
	// Unpriced counts the machines that HourlyCost leaves out.
	Unpriced   int     `json:"unpriced"`
	HourlyCost float64 `json:"hourlyCost"`
	GPUs       GPUs    `json:"gpus"`
}

// GPUs counts cards. A MIG instance or a time slice is a fraction of one.
type GPUs struct {
	Total int64 `json:"total"`
	// GPUUse is nil for a user who may not list pods.
	*GPUUse
}

// GPUUse is what pods have asked for. The GPUs of a node that is not up yet are neither used nor idle.
type GPUUse struct {
	Used           float64 `json:"used"`
	Idle           float64 `json:"idle"`
	IdleHourlyCost float64 `json:"idleHourlyCost"`
}

// NodePool is one pool, and the sum of its nodes.
type NodePool struct {
	Name string `json:"name"`
	// NodeClass has the form KIND/NAME.
	NodeClass string `json:"nodeClass"`
	// State is Ready, NotReady, Blocked or Deleting. Reason and Message are for NotReady and Blocked.
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	Sum
	Limits  map[string]Limit `json:"limits,omitempty"`
	Created time.Time        `json:"created"`
}

// Limit is one of a pool's spec.limits, in Kubernetes quantities.
type Limit struct {
	Used  string `json:"used"`
	Limit string `json:"limit"`
}

// Node is a NodeClaim, and its Node once that has joined.
type Node struct {
	NodeClaim string `json:"nodeClaim"`
	Name      string `json:"name,omitempty"`
	NodePool  string `json:"nodePool,omitempty"`
	Size      string `json:"size,omitempty"`
	// Zone is the host on libvirt.
	Zone         string `json:"zone,omitempty"`
	CapacityType string `json:"capacityType,omitempty"`
	State        State  `json:"state"`
	Message      string `json:"message,omitempty"`
	GPUModel     string `json:"gpuModel,omitempty"`
	GPUs         GPUs   `json:"gpus"`
	// HourlyPrice is absent if it is not known, or nothing is billed.
	HourlyPrice float64   `json:"hourlyPrice,omitempty"`
	Created     time.Time `json:"created"`
}

// State is where a node is in its life.
type State string

// The states.
const (
	Launching    State = "Launching"
	Booting      State = "Booting"
	Initializing State = "Initializing"
	Failed       State = "Failed"
	Ready        State = "Ready"
	NotReady     State = "NotReady"
	Cordoned     State = "Cordoned"
	Drifted      State = "Drifted"
	Rebooting    State = "Rebooting"
	Disrupting   State = "Disrupting"
	Terminating  State = "Terminating"
)

func (s State) underWay() bool { return s == Launching || s == Booting || s == Initializing }

// Blocked is a set of offerings that cannot be launched at present. An absent field matches all.
type Blocked struct {
	NodePool     string   `json:"nodePool,omitempty"`
	Sizes        []string `json:"sizes,omitempty"`
	Zones        []string `json:"zones,omitempty"`
	CapacityType string   `json:"capacityType,omitempty"`
	Reason       string   `json:"reason"`
	Message      string   `json:"message"`
	// Until is absent for a cause that has no set end.
	Until time.Time `json:"until,omitzero"`
	// Quota has the need of the smallest of the sizes.
	Quota *snapshot.Quota `json:"quota,omitempty"`
}
