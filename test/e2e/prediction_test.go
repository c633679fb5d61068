package e2e

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

func TestOnePodCostsOneMachineThatOutlastsTheSystemPool(t *testing.T) {
	const aks = "kubernetes.azure.com/"
	c := start(t, h.UpFlags("--network-dataplane=cilium"))
	c.Fault("system-pool", "subnetID="+subnets+"first")
	c.Fault("agent-delay", "delay=8s")
	c.RestartController()

	// The pod fits the smaller size only if the DaemonSet is overlooked.
	agent := h.Deployment("agent", 1, h.CPU("2"), h.Select(aks+"os-sku", "Ubuntu"), h.Select(aks+"ebpf-dataplane", "cilium"))
	c.Create(&appsv1.DaemonSet{ObjectMeta: agent.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: agent.Spec.Selector, Template: agent.Spec.Template}})
	pool := h.NodePool("general", h.Sizes(d4, "Standard_D8s_v5"), h.Require(aks+"network-subnet", corev1.NodeSelectorOpIn, "first"))
	c.run(1, pool, h.Deployment("web", 1, h.CPU("3"), h.Select("storageprofile", "managed"), h.Select(aks+"priority", "regular")))
	c.check(c.creates(1), c.PodsRunning("web", "agent"))

	// Erase the class's record of its inherited defaults, as after an upgrade or a restore, and add a system pool that sorts first.
	c.StopController()
	c.Kubectl("patch", "azurenodeclass", "default", "--subresource=status", "--type=merge", "--patch", `{"status": {"inherited": null}}`)
	c.Fault("system-pool", "name=aaa", "subnetID="+subnets+"second", "fips=true")
	c.StartController()
	class := h.NodeClass("default")
	c.Eventually("the class keeps its nodes' subnet", soon, func() error {
		err := c.Get(class)
		inherited := class.Status.Inherited
		return errors.Join(err, h.Expect(inherited != nil && inherited.SubnetID == subnets+"first" && !inherited.FIPS, "it inherited %+v", inherited))
	})
	c.Fault("remove-pool", "name=system")
	c.Eventually("the class sees that its system pool has gone", soon, c.condition(class, v1alpha1.ConditionSystemPoolMatched, "False", subnets+"second"))
	c.Consistently("no node drifts", aWhile, all(c.noneDrifted, c.creates(1)))
}
