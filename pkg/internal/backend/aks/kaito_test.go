package aks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// KAITO is the back end that is built on NamedPools.
type KAITO interface {
	backend.Backend
	PredictDisk(claim *karpv1.NodeClaim) (capacity, allocatable corev1.ResourceList)
}

// NewKAITO is set from outside the package, because KAITO's package imports this one.
var NewKAITO func(b *Backend, otherRuns func() bool) KAITO

func (r *rig) KAITO() KAITO { return NewKAITO(r.Backend, func() bool { return false }) }

func names(l backend.Listing) []string {
	return lo.Map(l.Machines, func(m backend.Machine, _ int) string { return string(m.ID) + "/" + string(m.Owner.UID) })
}

func TestKAITOsPoolHasOnlyWhatGPUProvisionerSends(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sent, req := r.sentPools(), r.request("uid", "Standard_NC24ads_A100_v4", catalog.NoZone, onDemand)
	req.Owner.Name, req.Labels = "wsa", map[string]string{"kaito.sh/workspace": "chat", karpv1.CapacityTypeLabelKey: onDemand}
	req.Taints = []corev1.Taint{{Key: "sku", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	req.Claim = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(r.clock.Now())}}
	req.Claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("120Gi")}
	r.must(errOf(r.KAITO().Launch(t.Context(), req)))

	body := sent()
	equal(t, "it has upgrade settings", body["upgradeSettings"] != nil, true)
	delete(body, "tags")
	delete(body, "upgradeSettings")
	equal(t, "pool", body, decode([]byte(`{
		"count": 1, "mode": "User", "type": "VirtualMachineScaleSets", "vmSize": "Standard_NC24ads_A100_v4",
		"osType": "Linux", "osSKU": "Ubuntu", "osDiskSizeGB": 120, "nodeTaints": ["sku=gpu:NoSchedule"],
		"nodeLabels": {"kaito.sh/workspace": "chat", "karpenter.sh/capacity-type": "on-demand",
			"karpenter.sh/nodepool": "kaito", "kaito.sh/machine-type": "gpu", "kaito.sh/creation-timestamp": "2026-10-01T12-00-00Z"}
	}`)))
	equal(t, "KAITO's", names(lo.Must(r.KAITO().List(t.Context()))), []string{"wsa/uid"})

	capacity, allocatable := r.KAITO().PredictDisk(req.Claim)
	equal(t, "GiB of disk", []int64{capacity.StorageEphemeral().Value() >> 30, allocatable.StorageEphemeral().Value() >> 30}, []int64{115, 103})
}

func TestKAITOsPoolsAreNotWrittenWhileGPUProvisionerRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	req, otherRuns := r.plain("uid"), true
	req.Owner.Name, req.Claim = "wsa", &karpv1.NodeClaim{}
	k := NewKAITO(r.Backend, func() bool { return otherRuns })
	yielded := func(err error) bool { return strings.Contains(fmt.Sprint(err), "gpu-provisioner runs") }
	equal(t, "Launch is refused", yielded(errOf(k.Launch(t.Context(), req))), true)

	otherRuns = false
	m := lo.Must(k.Launch(t.Context(), req))
	equal(t, "zone", m.Zone, zone2)
	otherRuns = true
	equal(t, "Delete is refused", yielded(k.Delete(t.Context(), m)), true)
}

func TestEachBackEndListsItsOwnPools(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k, own := r.KAITO(), r.run(r.plain("a"))
	r.fault("foreign", "name=wsother")
	r.list()
	reads := r.sim.Calls().Reads
	equal(t, "without KAITO", len(lo.Must(k.List(t.Context())).Machines), 0)
	equal(t, "reads for that", r.sim.Calls().Reads, reads)

	r.fault("gpu-provisioner", "name=wsold", "size="+d4, "workspace=chat")
	equal(t, "the main back end's", names(r.list()), []string{string(own.ID) + "/" + string(own.Owner.UID)})
	equal(t, "KAITO's", names(lo.Must(k.List(t.Context()))), []string{"wsold/"})
	for _, name := range []string{"wsother", string(own.ID), "Not-A-Name"} {
		equal(t, "Get of "+name, errOf(k.Get(t.Context(), backend.MachineID(name))) == backend.ErrNotFound, true) //nolint:errorlint // It is never wrapped.
	}
}

func TestBuiltinSizesMatchTheRecordedOnes(t *testing.T) {
	t.Parallel()
	recorded := lo.KeyBy(recordedRows(t, "vm-sizes-2026.csv"), func(row map[string]string) string { return row["size"] })
	for _, s := range catalog.BuiltinSKUs() {
		row := recorded[s.Name]
		equal(t, s.Name, []float64{float64(s.CPUs), float64(s.MemoryMiB)}, []float64{number("0" + row["vcpus"]), number("0" + row["memory_mib"])})
		equal(t, s.Name+" has a GPU", s.GPU.Count > 0, strings.HasPrefix(s.Name, "Standard_N"))
	}
}
