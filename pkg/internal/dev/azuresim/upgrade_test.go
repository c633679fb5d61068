package azuresim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// occupy gives a node a pod that no drain can evict, and returns the function that ends the pod.
func (e *env) occupy(node string) (vacate func()) {
	e.sim.WatchPods(func(name string) bool { return name == node })
	return func() { e.sim.WatchPods(func(string) bool { return false }) }
}

// upgradeState gives the states of the cluster and of pool a, and a word for each of the pool's nodes.
func (e *env) upgradeState() string {
	words := []string{*e.cluster().ProvisioningState, *e.get("a").ProvisioningState}
	for _, vm := range e.vms("a") {
		switch {
		case !vm.Ready:
			words = append(words, "down")
		case vm.Draining:
			words = append(words, "draining")
		case vm.Cordoned:
			words = append(words, "cordoned"+vm.Labels["kubernetes.azure.com/upgrade-status"])
		case vm.Reimages > 0:
			words = append(words, "reimaged")
		default:
			words = append(words, "ready")
		}
	}
	return strings.Join(words, " ")
}

func TestDrainTimesOut(t *testing.T) {
	for _, tc := range []struct {
		settings, args  string
		timeout         time.Duration
		waiting, failed string
	}{
		{`{}`, "", 30 * time.Minute, "draining ready", "ready"},
		{`{"drainTimeoutInMinutes":2}`, "", 2 * time.Minute, "draining ready", "ready"},
		{`{"undrainableNodeBehavior":"Cordon"}`, "drainTimeout=8s", 8 * time.Second, "draining ready", "cordonedQuarantined ready"},
		{`{"maxSurge":"0","maxUnavailable":"1"}`, "drainTimeout=8s", 8 * time.Second, "draining", "ready"},
	} {
		t.Run(tc.settings, func(t *testing.T) {
			e := newEnv(t)
			e.apply("a", sized(t4, `"upgradeSettings":`+tc.settings))
			before := e.vm("a")
			vacate := e.occupy(before.NodeName)
			e.inject("new-image")
			e.inject("cluster state=Upgrading " + tc.args)
			e.clock.Step(bootDelay + tc.timeout - time.Second)
			equal(t, "before the timeout", e.upgradeState(), "Upgrading Upgrading "+tc.waiting)
			e.clock.Step(time.Second)
			equal(t, "after it", e.upgradeState(), "Failed Failed "+tc.failed)
			equal(t, "cause", *e.get("a").Status.ProvisioningError.Code, "UpgradeFailed")
			equal(t, "boot", e.vms("a")[0].BootID, before.BootID)
			equal(t, "the node's image", e.vms("a")[0].Labels["kubernetes.azure.com/node-image-version"], firstImage)
			equal(t, "the pool shows the old image", *e.get("a").NodeImageVersion == firstImage, false)
			equal(t, "a create in a failed cluster", e.tryPut("b", sized(d2)), nil)

			e.sim.Clear()
			resumed := must(e.put("a", `{"tags":{"any":"change"}}`))
			e.clock.Step(bootDelay)
			equal(t, "after a put", e.upgradeState(), "Succeeded Upgrading "+tc.waiting)
			vacate()
			equal(t, "the put", finish(e, resumed), nil)
			equal(t, "once the pod has ended", e.upgradeState(), "Succeeded Succeeded reimaged")
		})
	}
}

func TestUpgradesThatWaitForNoPod(t *testing.T) {
	for _, tc := range []struct{ priority, args, nodes string }{{"Spot", "", "cordoned"}, {"Regular", "force=true", "draining ready"}} {
		e := newEnv(t)
		e.apply("a", sized(t4, `"scaleSetPriority":"`+tc.priority+`"`))
		e.occupy(e.vm("a").NodeName)
		e.inject("cluster state=Upgrading " + tc.args)
		e.clock.Step(bootDelay)
		equal(t, tc.priority+" at first", e.upgradeState(), "Upgrading Upgrading "+tc.nodes)
		e.clock.Step(longEnough)
		equal(t, tc.priority+" in the end", e.upgradeState(), "Upgrading Succeeded reimaged")
	}
}

func TestClearSparesAnUndrainedNode(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(t4))
	e.occupy(e.vm("a").NodeName)
	e.inject("new-image")
	e.inject("cluster state=Upgrading")
	e.clock.Step(longEnough)
	e.sim.Clear()
	equal(t, "state", e.upgradeState()+" "+*e.get("a").NodeImageVersion, "Succeeded Succeeded ready "+firstImage)
}

func TestMachineDrainTimesOut(t *testing.T) {
	e := newMachinesEnv(t)
	e.applyMachine("busy", machineOf(t4))
	e.applyMachine("idle", machineOf(t4))
	vacate := e.occupy(e.node("busy").NodeName)
	e.inject("cluster state=Upgrading drainTimeout=5s")
	e.clock.Step(longEnough)
	equal(t, "states", fmt.Sprint(e.states("busy"), e.node("busy").Reimages, e.states("idle"), e.node("idle").Reimages), "Failed Running0Succeeded Running1")
	vacate()
	e.applyMachine("busy", machineOf(t4, `"tags":{"any":"change"}`))
	equal(t, "reimages after a put", e.node("busy").Reimages, 1)
	equal(t, "a node drains", slices.ContainsFunc(e.sim.VMs(), func(vm azuresim.VM) bool { return vm.Draining }), false)
}
