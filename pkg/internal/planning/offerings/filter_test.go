package offerings

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestWhatIsOffered(t *testing.T) {
	part, unusable, otherTaint := backendfake.GPUSize("part", 6, 1, 1), small(), spotPool()
	part.GPU.Fractional, unusable.Unusable = true, "has no room for the disk"
	otherTaint.Spec.Template.Spec.Taints[0].Value = "other"
	const fractional, bothZones = v1alpha1.LabelInstanceGPUFractional, "small/west-1 small/west-2"
	for name, tc := range map[string]struct {
		size backend.Size
		pool *karpv1.NodePool
		want string
	}{
		"spot needs its taint":      {small(), pool(), bothZones},
		"spot with another value":   {small(), otherTaint, bothZones},
		"spot with its taint":       {small(), spotPool(), "small/west-1 small/west-1/spot small/west-2 small/west-2/spot"},
		"part of a GPU":             {part, pool(in(v1alpha1.LabelInstanceGPUName, "t4")), ""},
		"part, not excluded":        {part, pool(backendfake.Require(sizeKey, corev1.NodeSelectorOpNotIn, "other")), ""},
		"part, named":               {part, pool(in(sizeKey, "part")), "part/west-1 part/west-2"},
		"part, allowed":             {part, pool(in(fractional, "true", "false")), "part/west-1 part/west-2"},
		"part, forbidden":           {part, pool(in(fractional, "false")), ""},
		"unusable":                  {unusable, pool(), ""},
		"zones come before no zone": {anywhere(small()), pool(), bothZones},
		"no zone, named":            {anywhere(small()), pool(in(zoneKey, "0")), "small/0 " + bothZones},
		"reserved label":            {small(), pool(in(backendfake.ReservedLabel, "x")), ""},
		"reserved, any value":       {small(), pool(backendfake.Require(backendfake.ReservedLabel, corev1.NodeSelectorOpExists)), ""},
		"reserved, allowed value":   {small(), pool(in(backendfake.ReservedLabel, "allowed")), bothZones},
		"reserved, absent":          {small(), pool(backendfake.Require(backendfake.ReservedLabel, corev1.NodeSelectorOpDoesNotExist)), bothZones},
	} {
		t.Run(name, func(t *testing.T) { newRig(t, tc.size).wantOpen(tc.pool, tc.want) })
	}
}

func TestOneRefusedValueAlwaysClosesThePool(t *testing.T) {
	r := newRig(t, small())
	// The values are a set, so any one of them may come first.
	for range 50 {
		if got := r.outcome(ForNodePool(pool(in(backendfake.ReservedLabel, "allowed", "x")))); got != "LabelReserved" {
			t.Fatalf("got %s", got)
		}
	}
}

func TestNoZoneOpensOnceAllZonesHaveFailed(t *testing.T) {
	r := newRig(t, anywhere(small()))
	_ = r.Avoid(soldOut(backend.Scope{Zone: "west-1"}))
	r.wantOpen(pool(), "small/west-2")
	_ = r.Avoid(soldOut(backend.Scope{Zone: "west-2"}))
	r.wantOpen(pool(), "small/0")
	if got := r.outcome(ForNodePool(pool(in(zoneKey, "west-1")))); got != backend.ReasonSoldOut {
		t.Errorf("a pool that needs a zone got %s", got)
	}
}

func TestQuota(t *testing.T) {
	r := newRig(t, small(), large(), gpu())
	r.fake.SetQuota("N", 0, 0)
	r.fake.SetQuota("D", 2, 10)
	r.wantOpen(pool(), "large/west-1 large/west-2 small/west-1 small/west-2")
	r.fake.SetQuota("D", 3, 10)
	r.wantOpen(pool(), "small/west-1 small/west-2")
}

func TestOnlyQuotaBlocks(t *testing.T) {
	overQuota := soldOut(backend.Scope{Draw: backend.QuotaUse{Quota: "D", Amount: 2}})
	for name, tc := range map[string]struct {
		used  int64
		block *backend.CapacityError
		pool  *karpv1.NodePool
		want  bool
	}{
		"its own share is all that lacks":   {10, nil, pool(), true},
		"there is room":                     {8, nil, pool(), false},
		"over the limit without it too":     {11, nil, pool(), false},
		"the successor is larger":           {10, nil, pool(in(sizeKey, "large")), false},
		"sold out as well":                  {10, soldOut(backend.Scope{}), pool(), false},
		"only sold out":                     {2, soldOut(backend.Scope{}), pool(), false},
		"spot is open":                      {10, nil, spotPool(), false},
		"nothing matches":                   {10, nil, pool(in(zoneKey, "nowhere")), false},
		"refused over a quota not yet read": {0, overQuota, pool(), true},
	} {
		t.Run(name, func(t *testing.T) {
			r, c := newRig(t, small(), large()), ForNodePool(tc.pool)
			r.fake.SetQuota("D", tc.used, 10)
			if tc.block != nil {
				_ = r.Avoid(tc.block)
			}
			before := r.outcome(c)
			if got := r.OnlyQuotaBlocks(r.class, c, backendfake.Running("a")); got != tc.want {
				t.Errorf("got %t", got)
			}
			if after := r.outcome(c); after != before {
				t.Errorf("asking changed %s to %s", before, after)
			}
		})
	}
}

// Core makes room in a reservation only if it is available and has no capacity.
func TestAFullReservationStaysAvailable(t *testing.T) {
	for name, tc := range map[string]struct {
		used      int64
		closed    *backend.Cause
		available bool
		slots     int
		outcome   string
	}{
		"room":       {used: 3, available: true, slots: 3, outcome: "small"},
		"full":       {used: 9, available: true, outcome: backend.ReasonQuotaExceeded},
		"overbooked": {used: 20, available: true, outcome: backend.ReasonQuotaExceeded},
		"closed":     {closed: &backend.Cause{Reason: "HostInMaintenance"}, slots: 5, outcome: "HostInMaintenance"},
	} {
		size := small()
		size.Offerings = size.Offerings[:1]
		size.Offerings[0].CapacityType, size.Offerings[0].Reservation, size.Offerings[0].Closed = karpv1.CapacityTypeReserved, "host", tc.closed
		r := newRig(t, size)
		r.fake.SetQuota("D", tc.used, 10)
		o := r.types(pool())[0].Offerings[0]
		if outcome := r.outcome(ForNodePool(pool())); o.Available != tc.available || o.ReservationCapacity != tc.slots || o.ReservationID() != "host" || outcome != tc.outcome {
			t.Errorf("%s: available is %t with %d slots, and a launch gets %s", name, o.Available, o.ReservationCapacity, outcome)
		}
	}
}
