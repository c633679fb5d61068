package azuresim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const podSubnet = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/net/subnets/pods"

func TestNetworkStartsAfterReady(t *testing.T) {
	cilium := azuresim.Network{Dataplane: azuresim.DataplaneCilium}
	for _, tc := range []struct {
		network               azuresim.Network
		args, starting, later string
	}{
		{cilium, "", "node.cilium.io/agent-not-ready:NoSchedule ", "node.cilium.io/agent-not-ready"},
		{cilium, "effect=NoExecute", "node.cilium.io/agent-not-ready=true:NoExecute ", "node.cilium.io/agent-not-ready"},
		{azuresim.Network{Plugin: azuresim.PluginKubenet}, "", "node.kubernetes.io/network-unavailable:NoSchedule NetworkUnavailable=True", "NetworkUnavailable=False"},
	} {
		e := newEnvWith(t, azuresim.Config{Network: tc.network})
		e.inject("agent-delay delay=20s " + tc.args)
		must(e.put("a", sized(d2)))
		e.clock.Step(bootDelay + 19*time.Second)
		vm := e.vm("a")
		equal(t, "ready", vm.Ready, true)
		equal(t, "while the network starts", vm.InitializationTaints[0].ToString()+" "+conditions(vm)+vm.RemovedTaintKey, tc.starting)
		e.clock.Step(time.Second)
		equal(t, "afterwards", conditions(e.vm("a"))+e.vm("a").RemovedTaintKey, tc.later)
		equal(t, "taints of the system pool", len(e.vm(azuresim.SystemPool).InitializationTaints), 0)
	}
}

func TestImpossibleNetworks(t *testing.T) {
	for _, network := range []azuresim.Network{{Plugin: "flannel"}, {Policy: "cilium"}, {Plugin: "kubenet", Dataplane: "cilium"}} {
		_, err := azuresim.New(azuresim.Config{Network: network})
		equal(t, fmt.Sprint(network, " is refused"), err != nil, true)
	}
}

func TestAKSLabels(t *testing.T) {
	long := strings.Repeat("g", 62)
	for _, tc := range []struct {
		config          azuresim.Config
		fault, property string
		// want has key=value, or key= for a label that is absent.
		want string
	}{
		{want: "role=agent priority=regular os-sku=Ubuntu os-sku-requested=Ubuntu os-sku-effective=Ubuntu2204 sku-cpu=2 sku-memory=8192 " +
			"azure-cni-overlay=true podnetwork-type=overlay network-stateless-cni=true network-subnet=aks-subnet localdns-state=disabled " +
			"kubelet-serving-ca=cluster kubelet-identity-client-id=" + azuresim.KubeletClientID + " ebpf-dataplane= network-policy= security-type="},
		{property: `"osSKU":"AzureLinux3"`, want: "os-sku=AzureLinux os-sku-requested=AzureLinux3 os-sku-effective=AzureLinux3"},
		{property: `"orchestratorVersion":"1.33"`, want: "network-stateless-cni=false"},
		{fault: "new-version", want: "os-sku=Ubuntu os-sku-effective=Ubuntu2404 node-image-version=AKSUbuntu-2404gen2containerd-202609.07.0"},
		{fault: "new-version", property: `"enableFIPS":true`, want: "os-sku-effective=Ubuntu2204 fips_enabled=true"},
		{property: `"localDNSProfile":{"mode":"Required"},"artifactStreamingProfile":{"enabled":true}`, want: "localdns-state=enabled artifactstreaming-enabled=true"},
		{fault: "system-pool subnetID=" + subnet, want: "network-name=net network-subnet=nodes network-resourcegroup=g network-subscription=s"},
		{fault: "system-pool podSubnetID=" + podSubnet, property: `"podSubnetID":"` + podSubnet + `"`, want: "podnetwork-subnet=pods podnetwork-name=net azure-cni-overlay="},
		{config: azuresim.Config{Network: azuresim.Network{Dataplane: "cilium"}}, want: "ebpf-dataplane=cilium network-policy=cilium"},
		{config: azuresim.Config{Network: azuresim.Network{Plugin: "azure", Policy: "calico"}}, want: "network-policy=calico network-name= podnetwork-type="},
		{config: azuresim.Config{NodeResourceGroup: "MC_a(b)"}, want: "cluster=MC_a-b-z"},
		{config: azuresim.Config{NodeResourceGroup: long + "hijk"}, want: "cluster=" + long + "h"},
		{config: azuresim.Config{NodeResourceGroup: long + "_eastus"}, want: "cluster=" + long + "z"},
	} {
		e := newEnvWith(t, tc.config)
		if tc.fault != "" {
			e.inject(tc.fault)
		}
		e.apply("a", strings.Replace(sized(d2, tc.property), ",}", "}", 1))
		for pair := range strings.FieldsSeq(tc.want) {
			key, want, _ := strings.Cut(pair, "=")
			equal(t, key, e.vm("a").Labels[azuresim.LabelPrefix+key], want)
		}
	}
}

func TestPodSubnetHasOneAllocationMode(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("system-pool subnetID=" + subnet + " podSubnetID=" + podSubnet + " podIPAllocationMode=StaticBlock")
	equal(t, "overlay", e.cluster().NetworkProfile.NetworkPluginMode, nil)
	const on, static = `"podSubnetID":"` + podSubnet + `"`, `"podIPAllocationMode":"StaticBlock"`
	e.fails(e.tryPut("a", sized(d2, on)), 400, "InvalidParameter", "StaticBlock", "DynamicIndividual")
	e.fails(e.tryPutMachine("a", machineOf(d2, `"network":{`+on+`}`)), 400, "InvalidParameter", "StaticBlock")
	e.fails(e.tryPut("a", sized(d2, static)), 400, "InvalidParameter", "podSubnetID")
	equal(t, "a pool", *e.apply("a", sized(d2, on, static)).PodIPAllocationMode, "StaticBlock")
	equal(t, "a machine", *e.applyMachine("a", machineOf(d2, `"network":{`+on+","+static+`}`)).Network.PodIPAllocationMode, "StaticBlock")
	equal(t, "another subnet", *e.apply("b", sized(d2, `"podSubnetID":"`+podSubnet+`2"`)).PodIPAllocationMode, "DynamicIndividual")
}

func TestFurtherSystemPool(t *testing.T) {
	e := newEnv(t)
	e.inject("system-pool name=aaa subnetID=" + subnet)
	e.sim.Clear()
	first := e.cluster().AgentPoolProfiles[0]
	equal(t, "the first pool", fmt.Sprint(*first.Name, " ", *first.Mode, " ", *first.VnetSubnetID), "aaa System "+subnet)
	equal(t, "machines", len(e.sim.Machines()), 0)
	e.inject("remove-pool name=system")
	e.clock.Step(longEnough)
	equal(t, "pools", len(e.cluster().AgentPoolProfiles), 1)
	equal(t, "the last system pool can be removed", e.tryInject("remove-pool name=aaa") == nil, false)
}

func TestOverlappingCreatesRaceOnTheNetwork(t *testing.T) {
	e := newEnv(t)
	e.inject("vnet-race")
	first, second := must(e.put("a", sized(d2))), must(e.put("b", sized(d2)))
	equal(t, "the first", finish(e, first), nil)
	e.fails(finish(e, second), 200, "SetVNetOwnershipFailed", "VirtualNetworkNotInSucceededState")
	equal(t, "one on its own", *e.apply("c", sized(d2)).ProvisioningState, "Succeeded")
}
