package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

const (
	size         = corev1.LabelInstanceTypeStable
	zone         = corev1.LabelTopologyZone
	capacityType = karpv1.CapacityTypeLabelKey
)

func TestSamplesRunPodsOnTheCheapestMachines(t *testing.T) {
	c := start(t)
	for _, sample := range []string{"general", "gpu", "spot"} {
		c.Kubectl("apply", "--filename", filepath.Join(h.Root(t), "config", "samples", sample+".yaml"))
	}
	for _, pool := range []string{"general", "gpu", "spot"} {
		c.Eventually(pool+" is ready", soon, c.condition(h.NodePool(pool), "Ready", "True", ""))
	}
	c.Create(
		h.Pod("web", h.InPool("general")),
		h.Pod("batch", h.Tolerate(spotTaint), h.Select(spotTaint, "spot")),
		h.Pod("infer", h.GPUs(1), h.Tolerate("nvidia.com/gpu"), h.Select(v1alpha1.LabelInstanceGPUName, "t4")),
		h.Pod("tune", h.GPUs(1), h.Tolerate("nvidia.com/gpu"), h.Select(v1alpha1.LabelInstanceGPUName, "a100")),
	)
	c.landsOn("web", size, d2, capacityType, "on-demand", v1alpha1.LabelInstanceFamily, "D", v1alpha1.LabelInstanceCPU, "2",
		v1alpha1.LabelInstanceMemory, "8192", v1alpha1.LabelInstanceGPUCount, "")
	if m := c.machineOf(c.landsOn("batch", size, d2, capacityType, "spot")); m.CapacityType != "spot" {
		t.Errorf("the spot claim's machine is %s", m.CapacityType)
	}
	c.landsOn("infer", size, t4)
	claim := c.landsOn("tune", size, a100, v1alpha1.LabelInstanceGPUCount, "1", v1alpha1.LabelInstanceGPUManufacturer, "nvidia", v1alpha1.LabelInstanceGPUMemory, "81920")
	if price := claim.Annotations[v1alpha1.AnnotationHourlyPrice]; price != "3.673" {
		t.Errorf("the A100's price is %q, want 3.673", price)
	}
	c.Eventually("four machines", soon, all(c.Settled(4), c.creates(4), c.writes(4), c.noneDrifted))

	// The harness normally asks the supervisor directly, so this is the only check of the commands' own JSON output.
	for subcommand, fields := range map[string][]string{
		"machines": {`"name"`, `"nodeClaim"`, `"size": "` + a100, `"zone": "eastus-`, `"capacityType": "spot"`, `"state"`, `"image": "AKSUbuntu`, `"tags"`},
		"calls":    {`"reads"`, fmt.Sprintf(`"writes": %d,`, c.Calls().Writes), `"creates": 4`, `"deletes": 0`, `"throttled": 0`},
	} {
		out := c.CLI(subcommand)
		if lacking := lo.Reject(fields, func(field string, _ int) bool { return strings.Contains(out, field) }); len(lacking) > 0 {
			t.Errorf("joiner-sandbox %s lacks %v:\n%s", subcommand, lacking, out)
		}
	}

	c.Kubectl("apply", "--filename", filepath.Join(h.Root(t), "config", "samples", "static.yaml"))
	c.Eventually("the static pool has its two", soon, c.Settled(6))

	// These are the documented commands to uninstall.
	c.Kubectl("delete", "nodepools", "--all")
	c.Kubectl("delete", "nodeclaims", "--all")
	c.Kubectl("delete", "azurenodeclasses", "--all")
	c.check(c.machines(0))
	c.StopController()
}

// A launch that waited for its machine would hold the second claim up for the whole boot.
func TestSlowLaunchHoldsUpNoOtherClaim(t *testing.T) {
	c := start(t, h.BootDelay(time.Hour))
	c.Fault("slow-put", "delay=1h")
	pool := h.NodePool("general")
	c.Create(h.NodeClass("default"), pool, h.Pod("first", h.OwnNode()))
	c.Eventually("the first machine is made", soon, c.machines(1))
	c.Create(h.Pod("second", h.OwnNode()))
	c.Eventually("the second is made, though Azure has not even answered about the first", 45*time.Second, c.machines(2))

	c.ClearFaults()
	c.Consistently("each pod keeps its one claim", 15*time.Second, all(c.machines(2), c.creates(2), func() error {
		return h.Expect(len(c.Claims()) == 2, "%d claims", len(c.Claims()))
	}))
}

func TestLaunchFallsBackByZoneSizeAndCapacityType(t *testing.T) {
	c := start(t, h.ControllerArgs("--capacity-block=10m"))
	c.Fault("sold-out", "size="+t4, "zone=1")
	c.Fault("sold-out", "size="+t4, "zone=2")
	c.Fault("sold-out", "size="+d2)
	c.Fault("sold-out", "size="+d4, "capacityType=spot")
	for _, z := range []string{"1", "2", "3"} {
		c.Fault("sold-out", "size="+a100, "zone="+z)
	}
	c.Create(h.NodeClass("default"),
		h.NodePool("by-zone", h.Sizes(t4), h.Taint("by", "zone")), h.Pod("zone", h.InPool("by-zone"), h.Tolerate("by")),
		h.NodePool("by-size", h.Sizes(d2, "Standard_E2s_v5")), h.Pod("size", h.InPool("by-size")),
		h.NodePool("by-type", h.Sizes(d4), spot()), h.Pod("type", h.InPool("by-type"), h.Tolerate(spotTaint)),
		h.NodePool("anywhere", h.Sizes(a100), h.Taint("by", "none")), h.Pod("anywhere", h.InPool("anywhere"), h.Tolerate("by")),
	)
	c.landsOn("zone", size, t4, zone, "eastus-3")
	c.landsOn("size", size, "Standard_E2s_v5")
	c.landsOn("type", size, d4, capacityType, "on-demand")
	c.landsOn("anywhere", size, a100, zone, "0")
	c.Eventually("the failed machines are gone", soon, all(c.Settled(4), c.EventSays("SoldOut", d2)))
	// A size that is sold out in all zones is tried once more without one.
	if creates := c.Calls().Creates; creates > 3+3+3+4 {
		t.Errorf("%d creates: a sold-out offering was tried twice", creates)
	}
}

func TestSizeWithoutQuotaIsNotTried(t *testing.T) {
	c := start(t)
	c.Fault("quota", "size="+t4, "limit=0")
	c.Fault("quota", "size="+a100, "limit=24")
	c.RestartController()
	pool := h.NodePool("gpu", h.Sizes(t4, a100))
	c.Create(h.NodeClass("default"), pool, h.Pod("first", h.GPUs(1)), h.Pod("second", h.GPUs(1)))
	c.Eventually("one pod gets the A100, and the other hears why it waits", soon, all(
		c.Settled(1),
		c.condition(pool, v1alpha1.NodePoolConditionLaunchable, "False", "0 of 0"),
		c.EventSays("QuotaExceeded", "No new machine can be launched for this pod"),
	))
	c.check(c.writes(1))

	c.Fault("quota", "size="+t4, "limit=4")
	c.Eventually("new quota is used", soon, all(c.PodsRunning("first", "second"), c.Settled(2)))
}

func TestPoolLimitStopsLaunchesUntilMachinesMode(t *testing.T) {
	c := start(t, h.Mode(h.Pools)) // Only this mode has the limit.
	c.Fault("foreign", "name=other", "count=93")
	others := lo.Map(c.Machines(), func(m h.Machine, _ int) string { return m.Name })
	c.RestartController()
	class := h.NodeClass("default")
	c.Create(class, h.NodePool("general"), h.Deployment("web", 7, h.OwnNode()))
	c.Eventually("the class says so", soon, all(c.creates(1), c.condition(class, v1alpha1.ConditionPoolsAvailable, "False", "95 of 95 agent pools")))
	c.Consistently("nothing more is tried", 15*time.Second, c.writes(1))

	// In pools mode, these nodes would have brought the cluster to 101 agent pools.
	c.switchTo(h.Machines)
	c.Eventually("the remedy works", eventually, all(c.Settled(7, others...), c.PodsRunning("web"), c.condition(class, v1alpha1.ConditionPoolsAvailable, "True", "")))
}

func TestGPUCountsAreCorrected(t *testing.T) {
	c := start(t)
	c.Fault("gpu-count", "size="+h100, "count=12")
	c.RestartController()
	a10 := h.Pod("a10", h.GPUs(1), h.InPool("a10"))
	a10.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: v1alpha1.LabelInstanceGPUMemory, Operator: corev1.NodeSelectorOpGt, Values: []string{"20479"}},
		}}},
	}}}
	c.Create(h.NodeClass("default"),
		h.NodePool("h100", h.Sizes(h100)), h.Pod("otter", h.GPUs(10), h.InPool("h100")), h.Deployment("four", 3, h.GPUs(4), h.InPool("h100")),
		h.NodePool("a10", h.Sizes("Standard_NV6ads_A10_v5", "Standard_NV36ads_A10_v5")), a10,
	)
	c.landsOn("a10", size, "Standard_NV36ads_A10_v5")
	c.Eventually("twelve GPUs take two machines, and ten in one pod take none", soon, all(
		c.PodsRunning("four"), c.Settled(3), c.creates(3), c.EventSays("TooLarge", "10 of nvidia.com/gpu")))
	for _, claim := range c.Claims() {
		if gpus := claim.Status.Capacity["nvidia.com/gpu"]; claim.Labels[size] == h100 && (gpus.Value() != 8 || claim.Labels[v1alpha1.LabelInstanceGPUCount] != "8") {
			t.Errorf("claim %s has %s GPUs, want 8", claim.Name, &gpus)
		}
	}

	// Sizes with a fraction of a GPU are offered only to pools that ask for them.
	c.Create(
		h.NodePool("whole", h.Require(v1alpha1.LabelInstanceGPUName, corev1.NodeSelectorOpIn, "a10")), h.Pod("whole", h.GPUs(1), h.InPool("whole")),
		h.NodePool("part", h.Require(v1alpha1.LabelInstanceGPUFractional, corev1.NodeSelectorOpIn, "true")), h.Pod("part", h.GPUs(1), h.InPool("part")),
	)
	c.landsOn("whole", size, "Standard_NV36ads_A10_v5")
	c.landsOn("part", size, "Standard_NV6ads_A10_v5", v1alpha1.LabelInstanceGPUMemory, "4096")
}

func TestZonesInEverySpelling(t *testing.T) {
	c := start(t)
	withDisk := func(name, diskZone string) h.PodOption {
		c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: disk.csi.azure.com, volumeHandle: %[1]s}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.disk.csi.azure.com/zone, operator: In, values: [%[2]q]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {volumeName: %[1]s, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, name, diskZone))
		return func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
		}
	}
	c.Create(h.NodeClass("default"),
		h.NodePool("two", h.Zones("eastus-2")), h.Pod("two", h.InPool("two")),
		h.NodePool("any"), h.Pod("disk", h.InPool("any"), withDisk("zonal", "eastus-3")),
		h.NodePool("none", h.Sizes("Standard_NC6s_v3"), h.Zones("0")), h.Pod("none", h.InPool("none"), withDisk("zoneless", "")),
	)
	for pod, want := range map[string]string{"two": "eastus-2", "disk": "eastus-3", "none": "0"} {
		if got := c.machineOf(c.landsOn(pod, zone, want)).Zone; got != want {
			t.Errorf("pod %s: Azure was asked for zone %s, want %s", pod, got, want)
		}
	}
	c.Consistently("one launch each, and no drift", aWhile, all(c.creates(3), c.noneDrifted))
}

func TestSpreadUsesOnlyRealZones(t *testing.T) {
	c := start(t, onMachines())
	c.run(3, h.NodePool("general"), h.Deployment("web", 6, h.CPU("100m"), func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, MinDomains: new(int32(3)), TopologyKey: zone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}
	}))
	zones := lo.Map(c.Machines(), func(m h.Machine, _ int) string { return m.Zone })
	if !lo.ElementsMatch(zones, []string{"eastus-1", "eastus-2", "eastus-3"}) {
		t.Errorf("the machines are in zones %v", zones)
	}
}

func TestMissingPriceIsNeitherFreeNorUnavailable(t *testing.T) {
	prices := filepath.Join(t.TempDir(), "prices.csv")
	// The larger size is the cheaper here, which no ranking by resources would guess.
	writeFile(t, prices, "size,usd_per_hour\n"+d2+",0.5\n"+d4+",0.1\n"+t4+",0.526\n"+h100+",0\n")
	c := start(t, h.UpFlags("--prices", prices))
	c.run(1, h.NodePool("any", h.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s")), h.Deployment("small", 1, h.OwnNode()))
	c.Create(h.Pod("named", h.Select(size, h100), h.OwnNode()))
	if claim := c.landsOn("named", size, h100); lo.HasKey(claim.Annotations, v1alpha1.AnnotationHourlyPrice) {
		t.Errorf("the unpriced claim shows a price: %v", claim.Annotations)
	}

	c.Fault("outage", "only=prices")
	c.RestartController()
	c.Create(h.Pod("later", h.OwnNode()))
	c.landsOn("later", size, d4)
	c.Eventually("three machines", soon, c.Settled(3))
	c.Consistently("consolidation leaves them", aWhile, c.untouched())
	if got := lo.CountBy(c.Machines(), func(m h.Machine) bool { return m.Size == d4 }); got != 2 {
		t.Errorf("%d machines of the cheapest size, want 2", got)
	}
}

func TestProvisionsFromTheRecordedCatalogue(t *testing.T) {
	c := start(t, h.UpFlags("--skus", h.Recording(t, "vm-sizes-2026.csv"), "--prices", h.Recording(t, "prices-eastus-2026.csv")))
	class := h.NodeClass("default")
	c.Create(class,
		h.NodePool("cpu", h.Require(v1alpha1.LabelInstanceGPUCount, corev1.NodeSelectorOpDoesNotExist)), h.Pod("web", h.InPool("cpu")),
		h.NodePool("infer"), h.Pod("infer", h.GPUs(1), h.InPool("infer")),
		h.NodePool("train"), h.Pod("train", h.GPUs(8), h.InPool("train"), h.Select(v1alpha1.LabelInstanceGPUName, "h100")),
	)
	c.landsOn("web", v1alpha1.LabelInstanceCPU, "2")
	c.landsOn("infer", size, t4)
	c.landsOn("train", size, h100)
	c.check(c.condition(class, v1alpha1.ConditionSizesReady, "True", "of 1370 sizes"))
}

func TestAnythingThatKubernetesAllowsWorks(t *testing.T) {
	c := start(t)
	class, pool := "9."+strings.Repeat("c", 61), "0-team.ml."+strings.Repeat("p", 53)
	labels := []string{
		"node-role.kubernetes.io/gpu", "", "node-restriction.kubernetes.io/team", "Otter_1.x",
		"example.com/" + strings.Repeat("k", 63), strings.Repeat("v", 63), "bare", "",
	}
	nodePool := h.NodePool(pool, h.Class(class), h.Taint("example.com/no-value", ""), h.Taint("dedicated", "a.b_c"))
	nodePool.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: "example.com/starting", Effect: corev1.TaintEffectPreferNoSchedule}}
	pod := h.Pod("web", h.Tolerate("example.com/no-value"), h.Tolerate("dedicated"), h.Select("kubernetes.azure.com/mode", "user"))
	for _, pair := range lo.Chunk(labels, 2) {
		h.Label(pair[0], pair[1])(nodePool)
		h.Select(pair[0], pair[1])(pod)
	}
	c.Create(h.NodeClass(class, func(s *v1alpha1.AzureNodeClassSpec) {
		s.Tags = map[string]v1alpha1.TagValue{"cost center": `a "b" <c> $(d)`}
	}), nodePool, pod)
	claim := c.landsOn("web", labels...)
	if got := c.machineOf(claim).Tags["cost center"]; got != `a "b" <c> $(d)` {
		t.Errorf("the tag became %q", got)
	}
	// AKS would refuse this removal if Joiner had made the start-up taint one of the agent pool's taints.
	c.Kubectl("taint", "node", claim.Status.NodeName, "example.com/starting-")
	c.Eventually("the node initializes", soon, all(c.Settled(1), c.creates(1)))
}
