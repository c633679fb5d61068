// Package backend is the seam between Joiner and a platform that runs machines.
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

// Catalog answers from memory, with the last good data.
type Catalog interface {
	// Revision changes whenever Inspect may give another answer for an unchanged class.
	Revision() uint64
	// Inspect says whether the class is usable, and what can be launched with it. Callers keep what
	// they have made of the sizes for as long as they get the same slice, so it must not be changed.
	Inspect(class NodeClass) Inspection
	// Settings returns the part of the class's spec that a running machine cannot take on,
	// less whatever Drift reports. It is hashed in its JSON form.
	Settings(class NodeClass) any
	// Drift says how a machine differs from one launched now, Settings aside. It returns
	// the zero Drift if it does not, and an error if that cannot be told.
	Drift(class NodeClass, m Machine) (Drift, error)
	// CheckLabel returns a *ConfigError for a node label that the platform keeps for itself.
	CheckLabel(key, value string) error
}

// Machines makes, finds and removes machines. It never touches one that lacks Joiner's mark.
type Machines interface {
	// LaunchID returns the ID under which a claim's one machine is launched. It depends on nothing but the claim, so that
	// no retry makes a second machine. The platform may keep it as the machine's ID, or choose another.
	LaunchID(claim Owner) MachineID
	// MachineOf returns the machine behind a Node's provider ID, or false if the provider ID is not one of this platform's.
	MachineOf(providerID string) (id MachineID, ok bool)

	// Launch returns as soon as the platform has accepted the request. If the claim
	// has a machine already, it returns that one, whatever the request asks for.
	Launch(ctx context.Context, req Request) (Machine, error)
	// Get reads one machine from the platform, by its own ID or by its claim's LaunchID. It returns
	// ErrNotFound only when the platform says so, and ErrForeign for a machine that is not Joiner's.
	Get(ctx context.Context, id MachineID) (Machine, error)
	// List returns all of Joiner's machines, at most one for each claim, or an error.
	List(ctx context.Context) (Listing, error)
	// Delete starts to remove a machine, and no other of its group. It returns ErrNotFound and ErrForeign as Get does.
	Delete(ctx context.Context, m Machine) error

	// EvictionNotice returns when the platform will take a Node's machine away, if it has said so on the Node.
	// The time is zero if the notice names none.
	EvictionNotice(node *corev1.Node) (deadline time.Time, ok bool)

	// CanReboot reports whether Reboot is on offer.
	CanReboot() bool
	// Reboot restarts the machine behind a Node, and returns once the platform has accepted that.
	Reboot(ctx context.Context, m Machine, providerID string) error
}

// Tagger is a Backend whose machines have tags that can change in place.
type Tagger interface {
	// Tags returns the tags that the class asks for.
	Tags(class NodeClass) map[string]string
	// Retag sets and removes the given tags, and leaves all others as they are.
	// Keys are compared without case.
	Retag(ctx context.Context, m Machine, set map[string]string, remove []string) error
}

// OwnershipRestorer is a Backend whose machines can lose their mark, and still be recognised.
type OwnershipRestorer interface {
	// RestoreOwnership puts the mark back on an Unmarked machine. The hash of its class is left out if it is empty.
	RestoreOwnership(ctx context.Context, m Machine, owner Owner, classHash string) error
}

// Modal is a Backend with several modes of making a machine, each of which guards only against a second machine of its own.
// Launch keeps to the mode in the claim's v1alpha1.AnnotationLaunchMode.
type Modal interface {
	// LaunchMode is the mode for new claims.
	LaunchMode() string
	// DeleteSpare starts to remove each machine of that name but the one behind the provider ID.
	DeleteSpare(ctx context.Context, m Machine, keepProviderID string) error
}

// TaintLimiter is a Backend whose Nodes may join without some of their claim's start-up taints.
type TaintLimiter interface {
	// RefusesTaint reports whether the platform never puts the taint on a Node.
	RefusesTaint(taint corev1.Taint) bool
	// LateStartupTaints says why new Nodes join with no start-up taint at all, if they do, and what to do about it.
	LateStartupTaints() string
}

// Pacer is a Backend whose lists compete with its launches for a rate limit.
type Pacer interface {
	// ListGap is the least time that should pass between two lists, as things stand. It must not block.
	ListGap() time.Duration
	// MaxLaunches is how many launches may be under way, so that none waits long for its turn. Zero means any number.
	MaxLaunches() int
	// ReadDeletionFreeze returns a Listing's Hold, without the cost of a list.
	ReadDeletionFreeze(ctx context.Context) (string, error)
}

// NodeFinder is a Backend whose machine IDs are chosen by users or by the platform, so that an ID does not show whose a machine is.
type NodeFinder interface {
	// OwnsNode reports whether a Node's labels show that its machine is Joiner's.
	OwnsNode(node *corev1.Node) bool
}

// Upgrader is a Backend whose platform drains and reimages nodes by itself.
type Upgrader interface {
	// ProtectedChannel names the setting that makes it do so. It is empty if there is none or pods are not to be protected from it.
	ProtectedChannel() (channel string, known bool)
}

// FailureWorder is a Backend whose claims come from a program that reads why a launch failed.
type FailureWorder interface {
	// WordFailure returns the cause as that program expects it.
	WordFailure(Cause) *Cause
}

// Request asks for one machine.
type Request struct {
	Owner Owner
	// Claim is for a back end whose claims carry settings. It must not be changed.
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

// Store keeps a back end's caches across restarts. Nothing in it is the truth.
type Store interface {
	// Load returns nil for a key that was never saved.
	Load(ctx context.Context, key string) ([]byte, error)
	Save(ctx context.Context, key string, value []byte) error
}
