// Package backend defines what Joiner asks of a platform that runs machines. Of Joiner it may import only pkg/apis.
package backend

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Backend is one platform. All of its methods are safe for concurrent use.
type Backend interface {
	Catalog
	Machines

	// Name is a short, stable name, such as "aks". It is part of provisional provider IDs.
	Name() string
	// NewNodeClass returns an empty NodeClass of the back end's kind.
	NewNodeClass() NodeClass
	// Start keeps the Catalog fresh until ctx ends.
	Start(ctx context.Context) error
}

// Catalog describes what a platform offers. It answers from memory, with the last data that it could read.
type Catalog interface {
	// Revision changes whenever Inspect may give another answer for an unchanged class.
	Revision() uint64
	// Inspect says whether the class is usable, and what can be launched with it. Callers cache what they derive from Inspection.Sizes for as long as they
	// get the same slice, so a back end must never change a slice that it has returned.
	Inspect(class NodeClass) Inspection
	// Settings returns the fields of the class's spec whose change needs a new machine,
	// except those that Drift compares itself. Joiner hashes their JSON form.
	Settings(class NodeClass) any
	// Drift says how a machine differs from a machine launched now, apart from the fields in Settings. It returns the zero Drift if there is no difference,
	// and an error if the back end cannot tell.
	Drift(class NodeClass, m Machine) (Drift, error)
	// CheckLabel returns a *ConfigError for a node label that the platform keeps for itself.
	CheckLabel(key, value string) error
}

// Machines makes, finds and removes machines. It never touches one whose ownership tags or metadata do not show it to be Joiner's.
type Machines interface {
	// LaunchID returns the ID under which a claim's one machine is launched. It depends on nothing but the claim, so that
	// no retry makes a second machine. The platform may keep it as the machine's ID, or choose another.
	LaunchID(claim Owner) MachineID
	// MachineOf returns the machine behind a Node's provider ID, or false if the provider ID is not one of this platform's.
	MachineOf(providerID string) (id MachineID, ok bool)

	// Launch returns as soon as the platform has accepted the request. If the claim already has a machine, Launch returns that machine, whatever the
	// request asks for.
	Launch(ctx context.Context, req Request) (Machine, error)
	// Get reads one machine from the platform, by its own ID or by its claim's LaunchID. It returns
	// ErrNotFound only when the platform says so, and ErrForeign for a machine that is not Joiner's.
	Get(ctx context.Context, id MachineID) (Machine, error)
	// List returns all of Joiner's machines, at most one for each claim, or an error.
	List(ctx context.Context) (Listing, error)
	// Delete starts to remove a machine, and leaves the other machines of its Group alone. It returns ErrNotFound and ErrForeign as Get does.
	Delete(ctx context.Context, m Machine) error

	// EvictionNotice returns when the platform will take a Node's machine away, if the platform has announced an eviction on the Node. The deadline is zero
	// if the notice names no time.
	EvictionNotice(node *corev1.Node) (deadline time.Time, ok bool)

	// CanReboot reports whether the platform supports Reboot.
	CanReboot() bool
	// Reboot restarts the machine behind a Node, and returns once the platform has accepted that.
	Reboot(ctx context.Context, m Machine, providerID string) error
}

type Request struct {
	Owner Owner
	// Claim is for back ends that read settings from the NodeClaim itself, as KAITO's does. The back end must not change it.
	Claim     *karpv1.NodeClaim
	Class     NodeClass
	ClassHash string
	Size      Size
	Offering  Offering
	// Labels and Taints should be on the Node when it joins. A back end leaves out
	// those that its platform refuses; core adds them when the Node registers.
	Labels map[string]string
	Taints []corev1.Taint
}

// Drift is one way in which a machine is out of date.
type Drift struct {
	// Reason is in CamelCase.
	Reason string
	// Detail has the form "field: old -> new".
	Detail string
}

// Store keeps a back end's caches across restarts. Joiner must work without anything in it.
type Store interface {
	// Load returns nil for a key that was never saved.
	Load(ctx context.Context, key string) ([]byte, error)
	Save(ctx context.Context, key string, value []byte) error
}
