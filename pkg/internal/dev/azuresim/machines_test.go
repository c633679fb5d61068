package azuresim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const (
	preview      = "?api-version=" + azuresim.PreviewAPIVersion
	machinesPool = "mp"
	machinesPath = poolsPath + "/" + machinesPool + "/machines"
	inMachines   = `{"properties":{"mode":"Machines"}}`
	firstImage   = "AKSUbuntu-2204gen2containerd-202609.07.0"
)

// machinesEnv has a pool in Machines mode, and clients of the SDK's own version.
type machinesEnv struct {
	*env
	client       *aks.MachinesClient
	previewPools *aks.AgentPoolsClient
}

func newMachinesEnv(t *testing.T) *machinesEnv { return withMachines(newEnv(t)) }

func withMachines(e *env) *machinesEnv {
	equal(e, "the pool's put", e.send("PUT", poolsPath+"/"+machinesPool+preview, inMachines).status, 201)
	e.clock.Step(longEnough)
	factory := must(aks.NewClientFactory(sub, e.credential, e.options("")))
	return &machinesEnv{env: e, client: factory.NewMachinesClient(), previewPools: factory.NewAgentPoolsClient()}
}

// machineOf returns a machine as JSON: the size, then any other properties.
func machineOf(size string, members ...string) string {
	return `{"properties":{` + strings.Join(append([]string{`"hardware":` + sized(size)}, members...), ",") + "}}"
}

func (e *machinesEnv) putMachine(name, machine string) (*runtime.Poller[aks.MachinesClientCreateOrUpdateResponse], error) {
	return e.client.BeginCreateOrUpdate(e.Context(), rg, mc, machinesPool, name, decode[aks.Machine]([]byte(machine)), nil)
}

func (e *machinesEnv) tryPutMachine(name, machine string) error {
	_, err := e.putMachine(name, machine)
	return err
}

func (e *machinesEnv) applyMachine(name, machine string) *aks.MachineProperties {
	e.Helper()
	equal(e, "the put of "+name, finish(e.env, must(e.putMachine(name, machine))), nil)
	return e.machine(name)
}

func (e *machinesEnv) machine(name string) *aks.MachineProperties {
	return must(e.client.Get(e.Context(), rg, mc, machinesPool, name, nil)).Properties
}

// states gives a machine's provisioningState and vmState.
func (e *machinesEnv) states(name string) string {
	m := e.machine(name)
	return fmt.Sprint(*m.ProvisioningState, " ", ptr.Deref(m.Status.VMState, "-"))
}

func (e *machinesEnv) node(machine string) azuresim.VM {
	vm, _ := e.sim.VM(*e.machine(machine).Kubernetes.NodeName)
	return vm
}

func (e *machinesEnv) deleteMachines(pool string, names ...string) (*runtime.Poller[aks.AgentPoolsClientDeleteMachinesResponse], error) {
	var body aks.AgentPoolDeleteMachinesParameter
	for _, name := range names {
		body.MachineNames = append(body.MachineNames, &name)
	}
	return e.previewPools.BeginDeleteMachines(e.Context(), rg, mc, pool, body, nil)
}

func TestMachinesPool(t *testing.T) {
	e := newEnv(t)
	const path = poolsPath + "/" + machinesPool
	equal(t, "under GA", e.send("PUT", path+ga, inMachines).status, 400)
	equal(t, "a scale set under the preview", e.send("PUT", path+preview, `{"properties":`+sized(d2)+`}`).status, 400)
	equal(t, "a scale set that changes mode", e.send("PUT", poolsPath+"/system"+preview, inMachines).status, 400)
	equal(t, "a machine without its pool", e.send("PUT", machinesPath+"/a"+preview, machineOf(d2)).status, 404)
	equal(t, "a machine in a scale set", e.send("PUT", poolsPath+"/system/machines/a"+preview, machineOf(d2)).status, 400)

	equal(t, "create", e.send("PUT", path+preview, `{"properties":{"mode":"Machines","tags":{"k":"v"}}}`).status, 201)
	equal(t, "a machine while its pool is made", e.send("PUT", machinesPath+"/a"+preview, machineOf(d2)).status, 409)
	e.clock.Step(time.Second)
	listed := must(e.pools.NewListPager(rg, mc, nil).NextPage(t.Context())).Value[0].Properties
	equal(t, "in the GA list", fmt.Sprint(*listed.Mode, " ", *listed.ProvisioningState, " ", *listed.Tags["k"]), "Machines Succeeded v")
	equal(t, "image", *must(e.pools.GetUpgradeProfile(t.Context(), rg, mc, machinesPool, nil)).Properties.LatestNodeImageVersion, firstImage)
	equal(t, "machines", e.sim.Machines(), []azuresim.Machine{})
	equal(t, "a machine under GA", e.send("PUT", machinesPath+"/a"+ga, machineOf(d2)).status, 400)

	equal(t, "a machine", e.send("PUT", machinesPath+"/a"+preview, machineOf(d2)).status, 200)
	e.inject("foreign name=f count=98")
	equal(t, "pool 101", e.send("PUT", poolsPath+"/more"+preview, inMachines).status, 400)
	e.clock.Step(longEnough)
	equal(t, "delete", finish(e, must(e.remove(machinesPool))), nil)
	equal(t, "VMs, creates, deletes", []int{len(e.vms(machinesPool)), e.sim.Calls().Creates, e.sim.Calls().Deletes}, []int{0, 1, 1})
}

func TestMachineStepByStep(t *testing.T) {
	e := newMachinesEnv(t)
	name := strings.Repeat("m", 34)
	must(e.putMachine(name, `{"zones":["2"],`+machineOf(t4, `"priority":"Spot"`, `"tags":{"joiner.dev_nodeclaim":"c"}`,
		`"kubernetes":{"nodeLabels":{"team":"a"},"nodeInitializationTaints":["cold=:NoExecute"]}`)[1:]))
	e.fails(e.tryPutMachine(name, machineOf(t4)), 409, "OperationNotAllowed", "in progress")
	for _, step := range []struct {
		after           time.Duration
		states          string
		hasID, hasANode bool
	}{
		{0, "Creating -", false, false},
		{bootDelay / 2, "Creating Running", true, false},
		{bootDelay / 2, "Creating Running", true, true},
		{time.Second, "Succeeded Running", true, true},
	} {
		e.clock.Step(step.after)
		equal(t, "states", e.states(name), step.states)
		equal(t, "has a resourceId", e.machine(name).ResourceID != nil, step.hasID)
		equal(t, "has a node", e.node(name).Ready, step.hasANode)
	}
	m, vm, group := e.machine(name), e.node(name), *e.cluster().NodeResourceGroup
	equal(t, "age", e.clock.Since(*m.Status.CreationTimestamp), bootDelay/2+time.Second)
	equal(t, "resourceId", *m.ResourceID, "/subscriptions/"+sub+"/resourceGroups/"+group+"/providers/Microsoft.Compute/virtualMachines/"+vm.NodeName)
	equal(t, "provider ID", vm.ProviderID, "azure://"+strings.Replace(*m.ResourceID, group, strings.ToLower(group), 1))
	equal(t, "labels", []string{vm.Labels["agentpool"], vm.Labels["team"], vm.Labels[corev1.LabelTopologyZone]}, []string{machinesPool, "a", "eastus-2"})
	equal(t, "taints", vm.Taints, []corev1.Taint{{Key: "kubernetes.azure.com/scalesetpriority", Value: "spot", Effect: "NoSchedule"}})
	equal(t, "initialization taints", vm.InitializationTaints, []corev1.Taint{{Key: "cold", Effect: "NoExecute"}})
	equal(t, "machines", e.sim.Machines(), []azuresim.Machine{{
		Name: name, Pool: machinesPool, NodeClaim: "c", Size: t4, Zone: "eastus-2", CapacityType: "spot", State: "Succeeded",
		Image: firstImage, Tags: map[string]string{"joiner.dev_nodeclaim": "c"},
	}})

	equal(t, "restart", e.send("POST", *m.ResourceID+"/restart?api-version=2026-04-01", "").status, 202)
	e.clock.Step(longEnough)
	equal(t, "same boot", e.node(name).BootID == vm.BootID, false)
}

func TestRefusedMachines(t *testing.T) {
	const invalid = "InvalidParameter"
	e := newMachinesEnv(t)
	e.inject("quota size=" + t4 + " limit=3")
	for _, name := range []string{"Upper", "a_b", "a-", strings.Repeat("m", 35)} {
		e.fails(e.tryPutMachine(name, machineOf(d2)), 400, invalid, name)
	}
	for _, tc := range []struct{ machine, code, fragment string }{
		{`{}`, invalid, "no properties"},
		{`{"properties":{}}`, invalid, "vmSize"},
		{machineOf(t4), "ErrCode_InsufficientVCPUQuota", "for family"},
		{`{"zones":["1","2"],` + machineOf(d2)[1:], invalid, "one zone"},
		{`{"zones":["eastus-1"],` + machineOf(d2)[1:], "AvailabilityZoneNotSupported", "eastus-1"},
		{machineOf(d2, `"mode":"Machines"`), invalid, "mode"},
		{machineOf(d2, `"evictionPolicy":"Delete"`), invalid, "Spot"},
		{machineOf(d2, `"billing":{"spotMaxPrice":1}`), invalid, "Spot"},
		{machineOf(d2, `"network":{"vnetSubnetID":"x"}`), invalid, "vnetSubnetID"},
		{machineOf(d2, `"capacityReservation":{"capacityReservationGroup":{"id":"x"}}`), invalid, "capacityReservation"},
		{machineOf(d2, `"operatingSystem":{"osDiskType":"Ephemeral"}`), "VMSizeDoesNotSupportEphemeralOS", d2},
		{machineOf("Standard_D2ps_v5", `"security":{"enableVTPM":true}`), invalid, "Trusted Launch"},
		{machineOf(d2, `"kubernetes":{"maxPods":9}`), invalid, "maxPods"},
		{machineOf(d2, `"kubernetes":{"nodeLabels":{"k8s.io/a":"b"}}`), "BadRequest", "reserved"},
		{machineOf(d2, `"kubernetes":{"nodeInitializationTaints":["a:NoSchedule"]}`), invalid, "nodeInitializationTaints"},
		{machineOf(d2, `"tags":{"a/b":""}`), "InvalidTagNameCharacters", "a/b"},
		{machineOf(d2, `"nodeImageVersion":"AKSUbuntu-2204gen2containerd-202609.14.0"`), invalid, "not available"},
		{machineOf(d2, `"nodeImageVersion":"AKSAzureLinux-V3gen2-202609.07.0"`), invalid, "not available"},
	} {
		e.fails(e.tryPutMachine("a", tc.machine), 400, tc.code, tc.fragment)
	}
	equal(t, "machines", e.sim.Machines(), []azuresim.Machine{})
}

func TestMachineUpdate(t *testing.T) {
	e := newMachinesEnv(t)
	m := e.applyMachine("a", machineOf(t4, `"priority":"Spot"`, `"billing":{"spotMaxPrice":0.12345}`, `"tags":{"old":"1"}`))
	for field, member := range map[string]string{
		"mode": `"mode":"System"`, "osSKU": `"operatingSystem":{"osSKU":"AzureLinux"}`, "nodeImageVersion": `"nodeImageVersion":"x"`,
		"maxPods": `"kubernetes":{"maxPods":30}`, "orchestratorVersion": `"kubernetes":{"orchestratorVersion":"1.33"}`,
		"nodeLabels": `"kubernetes":{"nodeLabels":{"a":"b"}}`, "nodeTaints": `"kubernetes":{"nodeTaints":["a=b:NoSchedule"]}`,
		"nodeInitializationTaints": `"kubernetes":{"nodeInitializationTaints":["a=b:NoSchedule"]}`,
	} {
		e.fails(e.tryPutMachine("a", machineOf(t4, member)), 400, "PropertyChangeNotAllowed", field)
	}
	m.Tags = map[string]*string{"new": new("2")}
	put := func(options aks.MachinesClientBeginCreateOrUpdateOptions) error {
		_, err := e.client.BeginCreateOrUpdate(t.Context(), rg, mc, machinesPool, "a", aks.Machine{Properties: m}, &options)
		e.clock.Step(longEnough)
		return err
	}
	e.fails(put(aks.MachinesClientBeginCreateOrUpdateOptions{IfNoneMatch: new("*")}), 412, "PreconditionFailed")
	equal(t, "an update from a read", put(aks.MachinesClientBeginCreateOrUpdateOptions{IfMatch: m.ETag}), nil)
	e.fails(put(aks.MachinesClientBeginCreateOrUpdateOptions{IfMatch: m.ETag}), 412, "PreconditionFailed")
	equal(t, "tags", e.sim.Machines()[0].Tags, map[string]string{"new": "2"})

	e.inject("vanish node=" + e.node("a").NodeName)
	equal(t, "an update of a lost machine", put(aks.MachinesClientBeginCreateOrUpdateOptions{}), nil)
	equal(t, "states", e.states("a"), "Succeeded Deleted")
}

func TestPinnedImage(t *testing.T) {
	e := newMachinesEnv(t)
	e.applyMachine("old", machineOf(d2))
	e.inject("new-image")
	images := func(names ...string) (images []string) {
		for _, name := range names {
			images = append(images, e.node(name).Labels["kubernetes.azure.com/node-image-version"])
		}
		return images
	}
	e.applyMachine("pinned", machineOf(d2, `"nodeImageVersion":"`+firstImage+`"`))
	latest := *e.applyMachine("new", machineOf(d2)).NodeImageVersion
	equal(t, "images", images("old", "pinned", "new"), []string{firstImage, firstImage, "AKSUbuntu-2204gen2containerd-202609.14.0"})
	e.inject("cluster state=Upgrading")
	e.clock.Step(bootDelay)
	equal(t, "VMs and draining", fmt.Sprint(len(e.vms(machinesPool)), e.node("old").Draining), "3 true")
	e.sim.Clear()
	equal(t, "images after an upgrade", images("old", "pinned"), []string{latest, firstImage})
}

func TestNodeImageVersions(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("new-image")
	client := must(aks.NewClient(sub, e.credential, e.options("")))
	listed := map[string]bool{}
	for _, image := range must(client.NewListNodeImageVersionsPager("eastus", nil).NextPage(t.Context())).Value {
		equal(t, "full name", *image.FullName, *image.OS+"-"+*image.SKU+"-"+*image.Version)
		listed[*image.FullName] = true
	}
	arm := e.applyMachine("a", machineOf("Standard_D2ps_v5", `"operatingSystem":{"osSKU":"AzureLinux","enableFIPS":true}`))
	equal(t, "a new machine's image, and an earlier one", []bool{listed[*arm.NodeImageVersion], listed[firstImage]}, []bool{true, false})
	e.inject("forbidden only=compute")
	_, err := client.NewListNodeImageVersionsPager("eastus", nil).NextPage(t.Context())
	e.fails(err, 403, "AuthorizationFailed")
	e.applyMachine("b", machineOf(d2))
}

func TestDeleteMachines(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("foreign name=m count=3 pool=" + machinesPool)
	creation := must(e.putMachine("young", machineOf(d2)))
	_, err := e.deleteMachines(machinesPool, "absent")
	e.fails(err, 400, "InvalidParameter", "Cannot find any valid machines")
	_, err = e.deleteMachines("absent", "m0")
	e.fails(err, 404, "NotFound")

	deletion := must(e.deleteMachines(machinesPool, "m0", "absent", "young"))
	must(e.deleteMachines(machinesPool, "m0", "m1"))
	equal(t, "states", e.states("m0"), "Deleting Running")
	equal(t, "delete", finish(e.env, deletion), nil)
	e.fails(finish(e.env, creation), 200, "AKSOperationPreemptedByDelete")
	equal(t, "machines and VMs", []int{len(e.sim.Machines()), len(e.vms(machinesPool))}, []int{1, 1})
	calls := e.sim.Calls()
	equal(t, "creates, deletes, overlapping", []int{calls.Creates, calls.Deletes, calls.OverlappingDeletes}, []int{1, 3, 1})

	e.inject("delete-fails")
	e.fails(finish(e.env, must(e.deleteMachines(machinesPool, "m2"))), 200, "InternalOperationError")
	equal(t, "states after a failed delete", e.states("m2"), "Failed Running")
}

func TestFaultsOnMachines(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("sold-out size=" + t4)
	e.fails(finish(e.env, must(e.putMachine("a", machineOf(t4)))), 200, "OverconstrainedAllocationRequest")
	equal(t, "states", e.states("a"), "Failed -")
	equal(t, "cause", *e.machine("a").Status.ProvisioningError.Details[0].Code, "OverconstrainedAllocationRequest")
	e.sim.Clear()
	equal(t, "cause after another put", e.applyMachine("a", machineOf(t4)).Status.ProvisioningError, nil)

	e.inject("quota size=" + t4 + " limit=4")
	e.fails(e.tryPutMachine("b", machineOf(t4)), 400, "ErrCode_InsufficientVCPUQuota")
	e.inject("policy require=encryptionAtHost")
	e.fails(e.tryPutMachine("b", machineOf(d2)), 403, "RequestDisallowedByPolicy")
	e.inject("condition type=XIDErrors status=True node=" + e.node("a").NodeName)
	e.inject("cluster state=Stopped")
	equal(t, "node", fmt.Sprintf("%t %s", e.node("a").Ready, conditions(e.node("a"))), "false XIDErrors=True")
	e.fails(e.tryPutMachine("b", machineOf(d2)), 409, "OperationNotAllowed")
	_, err := e.deleteMachines(machinesPool, "a")
	e.fails(err, 409, "OperationNotAllowed")
	e.sim.Clear()
	equal(t, "node once cleared", fmt.Sprintf("%t %s", e.node("a").Ready, conditions(e.node("a"))), "true ")

	e.inject("tag name=a key=k value=v")
	equal(t, "tag", *e.machine("a").Tags["k"], "v")
	e.inject("evict node=" + e.node("a").NodeName)
	e.clock.Step(longEnough)
	equal(t, "states after an eviction", e.states("a"), "Succeeded Deleted")
	e.inject("remove-pool name=a")
	e.clock.Step(longEnough)
	equal(t, "machines", e.sim.Machines(), []azuresim.Machine{})
}

func TestMachineLimitsAndPages(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("foreign name=m count=999 pool=" + machinesPool)
	must(e.putMachine("last", machineOf(d2)))
	e.fails(e.tryPutMachine("more", machineOf(d2)), 400, "InvalidParameter", "1000 machines")
	pages, names := 0, map[string]bool{}
	for pager := e.client.NewListPager(rg, mc, machinesPool, nil); pager.More(); pages++ {
		for _, m := range must(pager.NextPage(t.Context())).Value {
			names[*m.Name] = true
		}
	}
	equal(t, "machines, pages, further pages", []int{len(names), pages, e.sim.Calls().FurtherPages}, []int{1000, 11, 10})

	for _, name := range []string{"a", "b", "c"} {
		must(e.put(name, sized(d2, `"count":1000`)))
	}
	e.fails(e.tryPut("d", sized(d2, `"count":1000`)), 400, "InvalidParameter", "5000 nodes")
	equal(t, "node 5000", e.tryPut("d", sized(d2, `"count":999`)), nil)
}

func TestMachinesShareTheDefaultBucket(t *testing.T) {
	for noLimits, throttled := range map[bool]int{false: 3, true: 0} {
		e := withMachines(newEnvWith(t, azuresim.Config{NoRateLimits: noLimits}))
		for i := range 60 {
			e.send("PUT", fmt.Sprint(machinesPath, "/m", i, preview), machineOf(d2))
		}
		e.send("GET", machinesPath+"/m0"+preview, "")
		e.send("POST", poolsPath+"/"+machinesPool+"/deleteMachines"+preview, `{"machineNames":["m0"]}`)
		e.send("GET", poolsPath+ga, "")
		equal(t, "creates, throttled", []int{e.sim.Calls().Creates, e.sim.Calls().Throttled}, []int{60, throttled})
	}
}
