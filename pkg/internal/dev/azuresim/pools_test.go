package azuresim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestCluster(t *testing.T) {
	e := newEnv(t)
	c := e.cluster()
	equal(t, "cluster", []string{
		*c.NodeResourceGroup, *c.ProvisioningState, string(*c.PowerState.Code), *c.KubernetesVersion, *c.CurrentKubernetesVersion,
		string(*c.NetworkProfile.NetworkPluginMode), string(*c.AutoUpgradeProfile.NodeOSUpgradeChannel),
	}, []string{"MC_joiner-sandbox_sandbox_eastus", "Succeeded", "Running", "1.34", "1.34.3", "overlay", "NodeImage"})
	equal(t, "pools", len(c.AgentPoolProfiles), 1)
	equal(t, "mode", *c.AgentPoolProfiles[0].Mode, aks.AgentPoolModeSystem)
	system := e.vm(*c.AgentPoolProfiles[0].Name)
	equal(t, "zone", system.Labels[corev1.LabelTopologyZone], "eastus-1")
	equal(t, "taints", system.Taints, []corev1.Taint{{Key: "CriticalAddonsOnly", Value: "true", Effect: "NoSchedule"}})
	e.fails(e.tryRemove(azuresim.SystemPool), 400, "OperationNotAllowed")
	e.fails(e.tryPut(azuresim.SystemPool, `{"mode":"User"}`), 400, "OperationNotAllowed")
}

func TestCreateStepByStep(t *testing.T) {
	e := newEnv(t)
	poll := e.send("PUT", poolsPath+"/a"+ga, `{"properties":`+sized(d2)+`}`).header.Get("Azure-AsyncOperation")
	for _, step := range []struct {
		after         time.Duration
		state, status string
		listed, vms   int
	}{
		{0, "Creating", "CreatingAgentPool: 0/1 nodes completed", 0, 0},
		{bootDelay / 2, "Creating", "CreatingAgentPool: 0/1 nodes completed", 1, 0},
		{bootDelay / 2, "Creating", "CreatingAgentPool: 1/1 nodes completed", 1, 1},
		{time.Second, "Succeeded", "Succeeded", 1, 1},
	} {
		e.clock.Step(step.after)
		equal(t, "state", *e.get("a").ProvisioningState, step.state)
		equal(t, "status", decode[struct{ Status string }](e.send("GET", poll, "").body).Status, step.status)
		equal(t, "listed machines", len(e.machines("a")), step.listed)
		equal(t, "VMs", len(e.vms("a")), step.vms)
	}
	equal(t, "eTag", e.get("a").ETag, nil)
}

func TestDiskDefaults(t *testing.T) {
	for _, tc := range []struct{ properties, want string }{
		{sized(d2), "Managed 128"},
		{sized("Standard_D8s_v5"), "Managed 256"},
		{sized("Standard_D16s_v5"), "Managed 512"},
		{sized("Standard_D64s_v5"), "Managed 1024"},
		{sized("Standard_D2ds_v5"), "Managed 128"},
		{sized("Standard_D2ds_v5", `"osDiskSizeGB":64`), "Ephemeral 64"},
		{sized("Standard_D4ds_v5"), "Ephemeral 150"},
		{sized("Standard_D4ds_v5", `"osDiskSizeGB":151`), "Managed 151"},
		{sized("Standard_NC24ads_A100_v4"), "Ephemeral 128"},
		{sized("Standard_ND96asr_v4"), "Ephemeral 2040"},
	} {
		t.Run(tc.properties, func(t *testing.T) {
			got := newEnv(t).apply("a", tc.properties)
			equal(t, "disk", fmt.Sprint(*got.OSDiskType, " ", *got.OSDiskSizeGB), tc.want)
		})
	}
}

func TestListPages(t *testing.T) {
	e := newEnv(t)
	e.inject("foreign name=f count=60")
	var lengths []int
	names := map[string]bool{}
	for pager := e.pools.NewListPager(rg, mc, nil); pager.More(); {
		page := must(pager.NextPage(t.Context()))
		lengths = append(lengths, len(page.Value))
		for _, pool := range page.Value {
			names[*pool.Name] = true
		}
	}
	equal(t, "page lengths", lengths, []int{50, 11, 0})
	equal(t, "distinct pools", len(names), 61)
}

func TestPoolLimit(t *testing.T) {
	e := newEnv(t)
	e.inject("foreign name=f count=98")
	e.apply("a", sized(d2))
	deletion := must(e.remove("a"))
	e.fails(e.tryPut("b", sized(d2)), 400, "MaxAgentPoolCountReached")
	equal(t, "delete", finish(e, deletion), nil)
	equal(t, "put", e.tryPut("b", sized(d2)), nil)
}

func TestPreconditions(t *testing.T) {
	for _, tc := range []struct {
		method, pool string
		headers      []string
		status       int
	}{
		{"PUT", "new", []string{"If-None-Match", "*"}, 201},
		{"PUT", "old", []string{"If-None-Match", "*"}, 412},
		{"PUT", "new", []string{"If-None-Match", "abc"}, 400},
		{"PUT", "old", []string{"If-Match", "*"}, 200},
		{"PUT", "new", []string{"If-Match", "*"}, 412},
		{"PUT", "old", []string{"If-Match", "abc"}, 412},
		{"PUT", "old", []string{"If-Match", "*", "If-None-Match", "*"}, 400},
		{"DELETE", "old", []string{"If-Match", "abc"}, 412},
	} {
		t.Run(fmt.Sprint(tc.method, tc.pool, tc.headers), func(t *testing.T) {
			e := newEnv(t)
			e.apply("old", sized(d2))
			equal(t, "status", e.send(tc.method, poolsPath+"/"+tc.pool+ga, `{"properties":`+sized(d2)+`}`, tc.headers...).status, tc.status)
		})
	}
}

func TestUpdateFromARead(t *testing.T) {
	e := newEnv(t)
	pool := e.apply("a", sized(t4, `"scaleSetPriority":"Spot"`, `"spotMaxPrice":0.12345`, `"tags":{"old":"1"}`, `"nodeLabels":{"team":"a"}`))
	before := e.vm("a")
	pool.Tags = map[string]*string{"new": new("2")}
	pool.NodeLabels["team"] = new("b")
	pool.ProvisioningState = new("Failed")
	poller := must(e.pools.BeginCreateOrUpdate(t.Context(), rg, mc, "a", aks.AgentPool{Properties: pool}, nil))
	equal(t, "state", *e.get("a").ProvisioningState, "Updating")
	equal(t, "update", finish(e, poller), nil)

	equal(t, "tags", e.sim.Machines()[0].Tags, map[string]string{"new": "2"})
	equal(t, "label", e.vm("a").Labels["team"], "b")
	equal(t, "label in the earlier report", before.Labels["team"], "a")
	equal(t, "taints", len(e.vm("a").Taints), 1)
	equal(t, "boot ID", e.vm("a").BootID, before.BootID)
	equal(t, "creates", e.sim.Calls().Creates, 1)

	equal(t, "tags left out", len(e.apply("a", `{"count":1}`).Tags), 1)
	equal(t, "tags emptied", len(e.apply("a", `{"tags":{}}`).Tags), 0)
}

func TestImmutableFields(t *testing.T) {
	for _, member := range []string{
		`"vmSize":"Standard_D4s_v5"`, `"availabilityZones":["1"]`, `"scaleSetPriority":"Spot"`, `"spotMaxPrice":1`,
		`"scaleSetEvictionPolicy":"Deallocate"`, `"osDiskType":"Ephemeral"`, `"osDiskSizeGB":64`, `"maxPods":30`,
		`"kubeletDiskType":"Temporary"`, `"kubeletConfig":{"podMaxPids":9}`, `"gpuProfile":{"driver":"None"}`,
		`"gpuInstanceProfile":"MIG1g"`, `"vnetSubnetID":"x"`, `"podSubnetID":"x"`, `"capacityReservationGroupID":"x"`,
		`"nodeImageVersion":"x"`, `"enableEncryptionAtHost":true`, `"enableFIPS":true`, `"securityProfile":{"enableVTPM":true}`,
	} {
		field := strings.Split(member, `"`)[1]
		t.Run(field, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", sized(d2))
			e.fails(e.tryPut("a", "{"+member+"}"), 400, "PropertyChangeNotAllowed", field)
		})
	}
}

func TestScale(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(d2))
	e.apply("a", `{"count":12}`)
	equal(t, "name in base 36", strings.HasSuffix(e.vms("a")[11].NodeName, "-vmss00000b"), true)
	equal(t, "ID in base 10", strings.HasSuffix(e.vms("a")[11].ProviderID, "/virtualMachines/11"), true)
	e.apply("a", `{"count":0}`)
	equal(t, "VMs", len(e.vms("a")), 0)
}

func TestOneOperationAtATime(t *testing.T) {
	e := newEnv(t)
	creation := must(e.put("a", sized(d2)))
	e.fails(e.tryPut("a", sized(d2)), 409, "OperationNotAllowed", "in progress create node pool operation")

	e.clock.Step(bootDelay - time.Second)
	deletion := must(e.remove("a"))
	e.fails(e.tryPut("a", sized(d2)), 409, "OperationNotAllowed", "in progress delete")
	equal(t, "second delete", e.tryRemove("a"), nil)
	e.clock.Step(time.Second)
	equal(t, "state", *e.get("a").ProvisioningState, "Deleting")
	equal(t, "VMs of an overtaken create", len(e.vms("a")), 0)

	e.fails(finish(e, creation), 200, "AKSOperationPreemptedByDelete")
	equal(t, "delete", finish(e, deletion), nil)
	e.fails(e.tryGet("a"), 404, "NotFound")
	equal(t, "delete of a missing pool", e.send("DELETE", poolsPath+"/a"+ga, "").status, 204)
	calls := e.sim.Calls()
	equal(t, "creates, deletes, overlapping", []int{calls.Creates, calls.Deletes, calls.OverlappingDeletes}, []int{1, 1, 1})
}

func TestOperationResult(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(d2))
	first := e.vm("a")
	location := e.send("DELETE", poolsPath+"/a"+ga, "").header.Get("Location")
	equal(t, "while deleting", e.send("GET", location, "").status, 202)
	e.clock.Step(2 * time.Second)
	equal(t, "once deleted", e.send("GET", location, "").status, 204)

	e.apply("a", sized(d2))
	equal(t, "a new pool reuses the node name", e.vm("a").NodeName == first.NodeName, false)
}

func TestUpgradeByPut(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(d2, `"orchestratorVersion":"1.33.5"`))
	equal(t, "kubelet", e.vm("a").KubeletVersion, "v1.33.5")
	e.apply("a", `{"orchestratorVersion":"1.34"}`)
	equal(t, "upgraded kubelet", e.vm("a").KubeletVersion, "v1.34.3")
	e.fails(e.tryPut("a", `{"orchestratorVersion":"1.33"}`), 400, "InvalidParameter", "cannot go back")
}
