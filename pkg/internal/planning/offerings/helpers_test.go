package offerings

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

const (
	sizeKey = corev1.LabelInstanceTypeStable
	zoneKey = corev1.LabelTopologyZone
)

type rig struct {
	*Provider
	t        testing.TB
	fake     *backendfake.Backend
	machines *fakeInventory
	time     *clocktesting.FakeClock
	class    *v1alpha1.AzureNodeClass
	// boughtFor is what the claims of joining nodes request.
	boughtFor corev1.ResourceList
}

// fakeInventory has at most one machine.
type fakeInventory struct{ machine, hold string }

func (f *fakeInventory) PlatformFreeze() string { return f.hold }

func (f *fakeInventory) Lookup(name backend.MachineID) (backend.Machine, bool) {
	return backend.Machine{ID: name}, name != "" && string(name) == f.machine
}

func small() backend.Size { return backendfake.Size("small", 2, 0.1) }
func large() backend.Size { return backendfake.Size("large", 8, 0.5) }
func gpu() backend.Size   { return backendfake.GPUSize("gpu", 4, 2, 3) }

// anywhere adds an offering without a zone.
func anywhere(s backend.Size) backend.Size {
	o := s.Offerings[0]
	o.Zone, o.Anywhere = "0", true
	s.Offerings = append(s.Offerings, o)
	return s
}

func newRig(t testing.TB, sizes ...backend.Size) *rig {
	r := &rig{t: t, time: clocktesting.NewFakeClock(backendfake.Epoch), class: backendfake.Class()}
	r.fake, r.machines = backendfake.New(r.time, sizes...), &fakeInventory{}
	r.Provider = New(r.fake, r.machines, r.time, Options{RefusalBlock: 5 * time.Minute, FailureBackoff: time.Minute, MaxFailureBackoff: 10 * time.Minute})
	return r
}

func in(key string, values ...string) backendfake.Requirement {
	return backendfake.Require(key, corev1.NodeSelectorOpIn, values...)
}

func pool(requirements ...backendfake.Requirement) *karpv1.NodePool {
	return backendfake.Pool("pool", requirements...)
}

func spotPool(requirements ...backendfake.Requirement) *karpv1.NodePool {
	p := pool(requirements...)
	p.Spec.Template.Spec.Taints = []corev1.Taint{backendfake.SpotTaint}
	return p
}

func soldOut(scope backend.Scope) *backend.CapacityError {
	return &backend.CapacityError{Cause: backend.Cause{Reason: backend.ReasonSoldOut, Detail: "sold out"}, Scope: scope, For: 3 * time.Minute}
}

func (r *rig) types(p *karpv1.NodePool, running ...backend.Machine) []*cloudprovider.InstanceType {
	r.t.Helper()
	its, err := r.InstanceTypes(r.class, p, running)
	if err != nil {
		r.t.Fatal(err)
	}
	return its
}

// open lists the offerings that core would plan on, as "size/zone" or "size/zone/spot".
func open(its []*cloudprovider.InstanceType) []string {
	var names []string
	for _, it := range its {
		for _, o := range it.Offerings.Available() {
			names = append(names, offeringName(it.Name, o.Zone(), o.CapacityType()))
		}
	}
	slices.Sort(names)
	return names
}

func offeringName(size, zone, capacityType string) string {
	return size + "/" + zone + lo.Ternary(capacityType == karpv1.CapacityTypeSpot, "/spot", "")
}

func (r *rig) wantOpen(p *karpv1.NodePool, want string) {
	r.t.Helper()
	if diff := cmp.Diff(strings.Fields(want), open(r.types(p)), cmpopts.EquateEmpty()); diff != "" {
		r.t.Errorf("offerings open to %s (-want +got):\n%s", p.Name, diff)
	}
}

// outcome is the size that the requester gets, or the reason why it gets none.
func (r *rig) outcome(c Requester) string {
	choice, err := r.Choose(r.class, c)
	if cause, ok := errors.AsType[*backend.Cause](err); ok {
		return cause.Reason
	}
	return choice.Size.Name
}
