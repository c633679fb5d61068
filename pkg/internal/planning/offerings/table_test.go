package offerings

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func TestLabels(t *testing.T) {
	r := newRig(t, gpu())
	choice, err := r.Choose(r.class, ForNodePool(pool(in(zoneKey, "west-2"))))
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"node.kubernetes.io/instance-type": "gpu", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
		"topology.kubernetes.io/zone": "west-2", "karpenter.sh/capacity-type": "on-demand",
		"joiner.dev/instance-family": "N", "joiner.dev/instance-cpu": "4", "joiner.dev/instance-memory": "16384",
		"joiner.dev/instance-gpu-count": "2", "joiner.dev/instance-gpu-name": "t4", "joiner.dev/instance-gpu-manufacturer": "nvidia",
		"joiner.dev/instance-gpu-memory": "16384", "joiner.dev/instance-gpu-fractional": "false", "joiner.dev/gpu-devices": "2",
	}
	if diff := cmp.Diff(want, choice.Labels); diff != "" {
		t.Error(diff)
	}
	requirements := r.types(pool())[0].Requirements
	for key, value := range want {
		if !karpv1.WellKnownLabels.Has(key) || !requirements.Has(key) || !requirements[key].Has(value) {
			t.Errorf("core would not let a pod select %s=%s", key, value)
		}
	}
}

func TestASizeWithoutGPUsMatchesNoGPULabel(t *testing.T) {
	r := newRig(t, small())
	for _, key := range []string{v1alpha1.LabelInstanceGPUCount, v1alpha1.LabelInstanceGPUName, v1alpha1.LabelInstanceGPUManufacturer, v1alpha1.LabelInstanceGPUMemory} {
		if op := r.types(pool())[0].Requirements.Get(key).Operator(); op != corev1.NodeSelectorOpDoesNotExist {
			t.Errorf("%s is %s", key, op)
		}
		if got := r.outcome(ForNodePool(pool(backendfake.Require(key, corev1.NodeSelectorOpExists)))); got != ReasonNoMatchingSize {
			t.Errorf("a pool that needs %s got %s", key, got)
		}
	}
}

func TestOfferingsKeepTheirOwnLabels(t *testing.T) {
	a, b := small(), large()
	a.Offerings[0].Labels, b.Offerings[0].Labels = map[string]string{"host": "a"}, map[string]string{"host": "b"}
	if got := newRig(t, a, b).outcome(ForNodePool(pool(in("host", "b"), in(zoneKey, "west-1")))); got != "large" {
		t.Errorf("got %s, want the size on host b", got)
	}
}

func TestAllocatable(t *testing.T) {
	r := newRig(t, gpu())
	want := backendfake.Resources("cpu", "3900m", "memory", "15Gi", "ephemeral-storage", "90Gi", "pods", "110", "nvidia.com/gpu", "2")
	choice, _ := r.Choose(r.class, ForNodePool(pool()))
	if diff := cmp.Diff(want, choice.Allocatable) + cmp.Diff(want, r.types(pool())[0].Allocatable()); diff != "" {
		t.Error(diff)
	}
}

func TestAnUnpricedSizeIsNeverTheCheapest(t *testing.T) {
	r := newRig(t, backendfake.Size("huge", 64, 0), backendfake.Size("tiny", 1, 0), backendfake.GPUSize("dear", 96, 8, 500))
	for want, p := range map[string]*karpv1.NodePool{
		"dear": pool(),
		"tiny": pool(in(sizeKey, "huge", "tiny")),
		"huge": pool(in(sizeKey, "huge")),
	} {
		if got := r.outcome(ForNodePool(p)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTopologyDomains(t *testing.T) {
	zoneless := anywhere(small())
	zoneless.Offerings = zoneless.Offerings[4:]
	for name, tc := range map[string]struct {
		size    backend.Size
		pool    *karpv1.NodePool
		domains []string
		noZone  bool
	}{
		"zones are open":   {anywhere(small()), pool(), []string{"west-1", "west-2"}, false},
		"no zone is named": {anywhere(small()), pool(in(zoneKey, "0")), nil, true},
		"no zones at all":  {zoneless, pool(), nil, true},
	} {
		zone := newRig(t, tc.size).types(tc.pool)[0].Requirements[zoneKey]
		if diff := cmp.Diff(tc.domains, slices.Sorted(slices.Values(zone.Values())), cmpopts.EquateEmpty()); diff != "" || zone.Has("0") != tc.noZone {
			t.Errorf("%s: the requirement is %s", name, zone)
		}
	}
}

func TestAnEmptyCatalogueIsAnError(t *testing.T) {
	r := newRig(t)
	_, typesErr := r.InstanceTypes(r.class, pool(), []backend.Machine{backendfake.Running("a")})
	_, chooseErr := r.Choose(r.class, ForNodePool(pool()))
	if !errors.Is(typesErr, ErrNoCatalog) || !errors.Is(chooseErr, ErrNoCatalog) {
		t.Errorf("got %v and %v", typesErr, chooseErr)
	}
}

func TestRunningMachinesStayListed(t *testing.T) {
	for name, tc := range map[string]struct {
		size, zone, listedAs string
		types                int
	}{
		"dropped size":                   {"old", "west-1", "old", 2},
		"dropped zone":                   {"small", "west-9", "small", 1},
		"dropped zone, another spelling": {"SMALL", "west-9", "small", 1},
	} {
		t.Run(name, func(t *testing.T) {
			r, m := newRig(t, small()), backendfake.Running("a")
			m.Size, m.Zone = tc.size, tc.zone
			its := r.types(pool(), m, m)
			last := its[len(its)-1]
			if price, listed := last.OfferingPrice(m.Zone, m.CapacityType); len(its) != tc.types || last.Name != tc.listedAs || !listed || price != 0 {
				t.Errorf("%d types, of which %s has listed=%t at $%v", len(its), last.Name, listed, price)
			}
			if diff := cmp.Diff([]string{"small/west-1", "small/west-2"}, open(its)); diff != "" {
				t.Error(diff)
			}
			if after := r.types(pool()); len(after) != 1 || len(after[0].Offerings) != 4 {
				t.Error("the placeholder outlived its machine")
			}
		})
	}
}

func TestReturnedTypesNeverChange(t *testing.T) {
	r := newRig(t, small(), large())
	first := r.types(pool())
	snapshot := func() string {
		return fmt.Sprint(open(first), first[0].Name, first[0].Requirements, len(first[0].Offerings), first[0].Capacity.Memory(), first[0].Overhead.KubeReserved.Memory())
	}
	before := snapshot()

	// Core sorts what it gets in place.
	second := r.types(pool())
	if second[0] != first[0] {
		t.Error("the types were built again, though nothing had changed")
	}
	slices.Reverse(second)
	if r.types(pool())[0] != first[0] {
		t.Error("the caller's order reached the cache")
	}
	choice, _ := r.Choose(r.class, ForNodePool(pool()))
	clear(choice.Capacity)
	dropped := backendfake.Running("a")
	dropped.Zone = "west-9"
	r.types(pool(), dropped)
	_ = r.Avoid(soldOut(backend.Scope{Size: "small"}))
	r.join("small", "7000Mi")
	r.fake.SetQuota("D", 0, 0)
	r.wantOpen(pool(), "")
	if after := snapshot(); after != before {
		t.Errorf("before: %s\nafter:  %s", before, after)
	}
}

func TestQuotaRebuildsTypesOnlyWhenItOpensOrClosesAnOffering(t *testing.T) {
	r := newRig(t, small(), large())
	r.fake.SetQuota("D", 0, 16)
	for _, step := range []struct {
		used    int64
		rebuilt bool
	}{{2, false}, {8, false}, {10, true}, {12, false}, {16, true}, {0, true}} {
		before := lo.Must(r.InstanceTypes(r.class, pool(), nil))
		r.fake.SetQuota("D", step.used, 16)
		after := lo.Must(r.InstanceTypes(r.class, pool(), nil))
		if rebuilt := before[0] != after[0]; rebuilt != step.rebuilt {
			t.Errorf("with %d in use, rebuilt is %t", step.used, rebuilt)
		}
		if used := r.Inspect(r.class).Quotas["D"].Used; used != step.used {
			t.Errorf("the inspection has %d in use, want %d", used, step.used)
		}
	}
}
