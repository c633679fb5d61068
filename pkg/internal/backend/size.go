package backend

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Inspection is what a back end knows about one NodeClass. Callers must not change it.
type Inspection struct {
	Location string
	// Checks become the class's conditions. It is empty until the back end has news, good or bad.
	Checks []Check
	// Sizes is empty until the catalogue has been read.
	Sizes []Size
	// Caveat, if set, is a clause that says why Sizes may lack some that exist.
	Caveat string
	// Quotas is keyed like Offering.Draws. A quota that is absent has no known limit.
	Quotas map[string]Quota
}

// Check is the result of one check of a NodeClass.
type Check struct {
	Type    string
	Status  metav1.ConditionStatus
	Reason  string
	Message string
}

// Passed returns a check that found nothing wrong.
func Passed(conditionType string) Check {
	return Check{Type: conditionType, Status: metav1.ConditionTrue, Reason: conditionType}
}

// Fail turns the check False.
func (c *Check) Fail(reason, message string) {
	c.Status, c.Reason, c.Message = metav1.ConditionFalse, reason, message
}

// Size is one kind of machine, as a NodeClass would set it up.
type Size struct {
	Name      string
	Family    string
	Arch      string
	CPUs      int64
	MemoryMiB int64
	GPU       GPU
	// Devices, if any, are what a DRA driver will publish for the GPUs. The Node then has no GPU resource.
	Devices []Device
	// InfiniBand means that the size has an adapter, which reaches none of Joiner's other machines.
	InfiniBand bool

	// Capacity is what the kubelet will report, GPUs aside.
	// Reserved and Eviction are what it will keep from pods.
	Capacity, Reserved, Eviction corev1.ResourceList
	// VolumeLimits is the number of volumes that can be attached, by CSI driver.
	VolumeLimits map[string]int
	// Labels are those that the platform puts on the Node. An empty value means none.
	Labels map[string]string

	Offerings []Offering
	// Unusable, if set, says why the class cannot launch the size. It stays
	// listed all the same, or core would take its running nodes for drifted.
	Unusable string
}

// GPU describes the GPUs of a size. The zero value is none.
type GPU struct {
	Count        int64
	Manufacturer string
	// Name and MemoryMiB, which is for one GPU, are zero when unknown.
	Name      string
	MemoryMiB int64
	// Fractional means that the device is only part of a card.
	Fractional bool
	// Shares is the number of devices that each GPU is offered as. Zero means one.
	Shares int64
	// Plugin is the value of v1alpha1.LabelGPUPlugin.
	Plugin string
}

// Device is a GPU, or a part of one, in a ResourceSlice.
type Device struct {
	Name       string
	Attributes map[resourcev1.QualifiedName]resourcev1.DeviceAttribute
	Capacity   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity
	// Groups is for attributes that only the running node knows. Devices in one group will have the same value.
	Groups map[resourcev1.QualifiedName]string
}

// The makers of GPUs.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// Resource is the name under which the device plug-in advertises the GPUs.
func (g GPU) Resource() corev1.ResourceName {
	return corev1.ResourceName(g.Manufacturer + ".com/gpu")
}

// Driver is the name of the maker's DRA driver.
func (g GPU) Driver() string { return "gpu." + g.Manufacturer + ".com" }

// Offered is the number of devices that pods can ask for.
func (g GPU) Offered() int64 { return g.Count * max(g.Shares, 1) }

// Offering is one way to buy a size.
type Offering struct {
	// Zone is spelled as on the Node.
	Zone         string
	CapacityType string
	// Price is in US dollars an hour, or zero when unknown.
	Price float64
	// Anywhere means that the platform picks the place, and Zone is no failure domain.
	Anywhere bool
	// Labels and Taints are forced on the Node. An empty label value means none.
	Labels map[string]string
	Taints []corev1.Taint
	// Draws is how much one machine takes of each quota.
	Draws []QuotaUse
	// Reservation names the room that a reserved offering takes. When the quotas leave none,
	// core may delete a node of the same reservation to make room for that node's replacement.
	Reservation string `json:",omitempty"`
	// Closed, if set, says why the offering cannot be launched at present, whatever the quotas say.
	Closed *Closure `json:",omitempty"`
}

// Closure is why an offering is closed, in words for a user.
type Closure struct {
	Reason, Message string
}

// QuotaUse is a machine's share of a quota.
type QuotaUse struct {
	Quota  string
	Amount int64
}

// Quota is a limit that the platform enforces.
type Quota struct {
	Used, Limit int64
	// Name completes the phrase "4 of 10 ... in use".
	Name string
	// Reason and Remedy tell a user about a shortage.
	Reason, Remedy string
}

// Shortage returns an error if the quota has no room for the draw.
func (q Quota) Shortage(d QuotaUse) *CapacityError {
	if q.Used+d.Amount <= q.Limit {
		return nil
	}
	return &CapacityError{
		Reason:  q.Reason,
		Message: fmt.Sprintf("%d of %d %s in use, and %d more needed; %s", q.Used, q.Limit, q.Name, d.Amount, q.Remedy),
		Scope:   Scope{Draw: d},
	}
}
