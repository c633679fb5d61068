package backend

import (
	"cmp"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Owner identifies the NodeClaim that a machine was made for.
type Owner struct {
	// UID is empty on a machine that another controller made. Joiner looks after such a machine only while a claim of its name exists.
	UID  types.UID
	Name string
}

// Foreign reports whether another controller made the machine for the claim.
func (o Owner) Foreign() bool { return o.UID == "" && o.Name != "" }

// OwnerOf returns the identity under which a claim owns its machine.
// For a restored claim, that is the identity of the claim that the machine was made for.
func OwnerOf(claim metav1.Object) Owner {
	if Recorded(claim, v1alpha1.AnnotationNameTaken) != "" {
		// Another claim's machine has this claim's name. No machine is named like a UID, so deleting this claim cannot reach that one.
		return Owner{UID: claim.GetUID(), Name: string(claim.GetUID())}
	}
	return Owner{UID: cmp.Or(types.UID(Recorded(claim, v1alpha1.AnnotationAdoptedFrom)), claim.GetUID()), Name: claim.GetName()}
}

// Record writes an annotation with the claim's UID in front, so that it does not count on a copy of the claim.
func Record(claim metav1.Object, key, value string) {
	claim.SetAnnotations(lo.Assign(claim.GetAnnotations(), map[string]string{key: string(claim.GetUID()) + "/" + value}))
}

// Recorded returns what Record wrote on the claim. It is empty if the annotation was copied from another.
func Recorded(claim metav1.Object, key string) string {
	if uid, value, _ := strings.Cut(claim.GetAnnotations()[key], "/"); uid == string(claim.GetUID()) {
		return value
	}
	return ""
}

// DescendsFrom reports whether a claim's annotations were copied from the claim with the UID, or from one that had adopted its machine.
func DescendsFrom(claim metav1.Object, uid types.UID) bool {
	launcher, _, _ := strings.Cut(claim.GetAnnotations()[v1alpha1.AnnotationLaunchMode], "/")
	_, adopted, _ := strings.Cut(claim.GetAnnotations()[v1alpha1.AnnotationAdoptedFrom], "/")
	return uid != "" && (string(uid) == adopted || string(uid) == launcher)
}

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
	// Lost means that the platform took the VM away and kept its record of the machine. Only Get reports it.
	Lost State = "Lost"
	// Unknown means that the machine's host does not answer, though others may. Joiner neither collects nor repairs it meanwhile.
	Unknown State = "Unknown"
)

// Changing reports whether the platform is at work on the machine.
func (s State) Changing() bool {
	return s == Creating || s == Updating || s == Deleting
}

// MachineID identifies a machine on its platform. Users see it as the machine's name.
type MachineID string

// Group names what holds a machine on its platform: an agent pool or a host. It may hold other machines too.
type Group string

// Machine is what the platform reports about one of Joiner's machines.
type Machine struct {
	ID    MachineID
	Group Group
	// Owner is the claim that the machine was made for, which may be gone. It is zero if the machine has none.
	Owner Owner
	State State
	// Failure is the cause of the state Failed, typed like Launch's errors. In another state it says what holds the machine up.
	Failure error
	// UpgradeFailed means that the platform gave up upgrading the machine, which runs on. Any change to it would resume the upgrade.
	UpgradeFailed bool
	// TagsLost means that someone has removed the machine's ownership tags, and the back end recognised it by other evidence.
	// Owner.Name and Build.ClassHash may then be empty.
	TagsLost bool
	// HasSpare means that the claim has a second machine with the same ID, in another group.
	HasSpare bool
	// RunningVMs is set where the platform shows that it bills none or several VMs for the machine, in place of the usual one.
	// It is only for costs, and never evidence that the machine has gone.
	RunningVMs *int

	Size         string
	Zone         string
	CapacityType string

	Build Build
	Tags  map[string]string
}

// Build is what a machine was made from. Machines with the same Build have either all drifted, or none has.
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

// Listing is the result of one complete list of the platform.
type Listing struct {
	Machines []Machine
	// DeletionFreeze, if set, says why no machine may be deleted or taken for broken at present, as during an upgrade of the cluster.
	DeletionFreeze string
}
