package backend

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Owner is the NodeClaim that a machine was made for.
type Owner struct {
	// UID is empty on a machine that another controller made. Only a claim of the same name makes that Joiner's.
	UID  types.UID
	Name string
}

// OwnerOf returns a claim's identity.
func OwnerOf(claim metav1.Object) Owner { return Owner{UID: claim.GetUID(), Name: claim.GetName()} }

// State is where a machine is in its life.
type State string

// The states of a machine.
const (
	Creating State = "Creating"
	Running  State = "Running"
	Updating State = "Updating"
	Deleting State = "Deleting"
	// Failed means that the last operation failed, be it a launch, an update or a delete.
	Failed State = "Failed"
	// Lost means that the platform took the machine away and left its shell. Only Get reports it.
	Lost State = "Lost"
	// Unknown means that the machine's host does not answer, though others may. Nothing is concluded about it meanwhile.
	Unknown State = "Unknown"
)

// Changing reports whether the platform is at work on the machine.
func (s State) Changing() bool {
	return s == Creating || s == Updating || s == Deleting
}

// Machine is what the platform reports about one of Joiner's machines.
type Machine struct {
	Name  string
	Owner Owner
	State State
	// Failure is the cause of the state Failed, typed like Launch's errors. In another state it says what holds the machine up.
	Failure error

	Size         string
	Zone         string
	CapacityType string

	Build Build
	Tags  map[string]string
}

// Build is what a machine was made from. Machines of one Build are drifted, or not, alike.
type Build struct {
	ClassHash         string
	Image             string
	KubernetesVersion string
	Subnet            string
	PodSubnet         string
	// Shape spells out a size that the class defines.
	Shape string
	// Cluster is a fingerprint of the endpoint and the CAs that the machine was given.
	Cluster string
}

// Listing is one complete look at the platform.
type Listing struct {
	Machines []Machine
	// Hold, if set, says why the platform is in no state to have machines judged or removed.
	Hold string
}
