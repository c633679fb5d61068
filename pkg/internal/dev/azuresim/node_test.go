package azuresim_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestNodeIdentity(t *testing.T) {
	const group = "MC_Larch_Orchard_WestUS2"
	e := newEnvWith(t, azuresim.Config{NodeResourceGroup: group})
	instances := map[string]bool{}
	for _, pool := range []string{"a", "b"} {
		e.apply(pool, sized(d2))
		machine, vm := e.machines(pool)[0], e.vm(pool)
		id := *machine.Properties.ResourceID
		equal(t, "ARM keeps the case", strings.Contains(id, "/resourceGroups/"+group+"/"), true)
		equal(t, "provider ID", vm.ProviderID, "azure://"+strings.Replace(id, group, strings.ToLower(group), 1))
		equal(t, "node name", vm.NodeName, *machine.Name)
		equal(t, "cluster label", vm.Labels["kubernetes.azure.com/cluster"], group)
		instances[id[strings.LastIndex(id, "/"):]] = true
	}
	equal(t, "instances", instances, map[string]bool{"/0": true, "/1": true})
}

func TestNodeLabels(t *testing.T) {
	const absent = "(absent)"
	for _, tc := range []struct {
		properties string
		want       map[string]string
	}{
		{sized("standard_nc4as_t4_v3", `"availabilityZones":["2"]`, `"scaleSetPriority":"Spot"`, `"nodeLabels":{"team":"a"}`), map[string]string{
			"team": "a", "agentpool": "a", "kubernetes.azure.com/agentpool": "a", "kubernetes.azure.com/mode": "user",
			"node.kubernetes.io/instance-type": "standard_nc4as_t4_v3", "kubernetes.azure.com/accelerator": "nvidia",
			"topology.kubernetes.io/zone": "eastus-2", "topology.disk.csi.azure.com/zone": "eastus-2",
			"kubernetes.azure.com/scalesetpriority": "spot", "kubernetes.azure.com/priority": "spot",
		}},
		{sized("Standard_D2ps_v5", `"osSKU":"AzureLinux"`, `"vnetSubnetID":"`+subnet+`"`), map[string]string{
			"kubernetes.io/arch": "arm64", "topology.kubernetes.io/zone": "0", "topology.disk.csi.azure.com/zone": "",
			"kubernetes.azure.com/scalesetpriority": absent, "kubernetes.azure.com/accelerator": absent,
			"kubernetes.azure.com/network-name": "net", "kubernetes.azure.com/network-subnet": "nodes",
			"kubernetes.azure.com/node-image-version": "AKSAzureLinux-V3gen2arm64-202609.07.0",
		}},
	} {
		e := newEnv(t)
		e.apply("a", tc.properties)
		for key, want := range tc.want {
			got, ok := e.vm("a").Labels[key]
			if !ok {
				got = absent
			}
			equal(t, key, got, want)
		}
	}
}

func TestSpotTaintIsForced(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(d2, `"scaleSetPriority":"Spot"`, `"nodeTaints":["gpu=:NoExecute"]`))
	forced := corev1.Taint{Key: "kubernetes.azure.com/scalesetpriority", Value: "spot", Effect: "NoSchedule"}
	equal(t, "taints", e.vm("a").Taints, []corev1.Taint{{Key: "gpu", Effect: "NoExecute"}, forced})
	e.apply("a", `{"nodeTaints":[]}`)
	equal(t, "taints after an update", e.vm("a").Taints, []corev1.Taint{forced})
}

func TestNodeResources(t *testing.T) {
	for _, tc := range []struct {
		properties            string
		resource              corev1.ResourceName
		capacity, allocatable string
	}{
		{sized(d2), "cpu", "2", "1900m"},
		{sized(t4), "cpu", "4", "3860m"},
		{sized("Standard_D64s_v5"), "cpu", "64", "63260m"},
		// A quarter of 8 GiB is reserved for 250 pods, and 650 MiB for 30. Eviction takes 100 MiB.
		{sized(d2), "memory", "7899463Ki", "5699911Ki"},
		{sized(d2, `"maxPods":30`), "memory", "7899463Ki", "7131463Ki"},
		{sized(d2, `"maxPods":30`), "pods", "30", "30"},
		{sized(d2, `"osDiskSizeGB":64`), "ephemeral-storage", "64961380Ki", "58465242Ki"},
		{sized(d2), "nvidia.com/gpu", "0", "0"},
		{sized("Standard_NV6ads_A10_v5"), "nvidia.com/gpu", "1", "1"},
		{sized("Standard_ND96isr_MI300X_v5", `"gpuProfile":{"driver":"None"}`), "amd.com/gpu", "8", "8"},
	} {
		t.Run(string(tc.resource)+tc.properties, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", tc.properties)
			vm := e.vm("a")
			equal(t, "capacity", vm.Capacity.Name(tc.resource, "").String(), tc.capacity)
			equal(t, "allocatable", vm.Allocatable.Name(tc.resource, "").String(), tc.allocatable)
		})
	}
}
