package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/sandbox/libvirttest"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

func TestEveryMachineIsShownAndPriced(t *testing.T) {
	c := start(t)
	workspace := kaitoClaim("wscost", d4)
	c.run(2, h.NodePool("gpu", h.Sizes(t4)), h.Pod("job", h.GPUs(1)), workspace)
	const t4Price, d4Price = 0.526, 0.192
	costs := all(c.metricIs(t4Price, "joiner_fleet_hourly_cost_dollars", "backend=aks", "nodepool=gpu"), c.metricIs(d4Price, "joiner_fleet_hourly_cost_dollars", "backend=kaito"))
	c.Eventually("both machines are priced", soon, costs)

	// While the controller is stopped, the job's machine loses its claim, KAITO's back end is turned off, and deletions are frozen.
	claim, namespace := c.ClaimOf("job"), c.Status().Controller.Namespace
	c.StopController()
	c.forceDelete(*claim)
	c.Kubectl("annotate", "namespace", namespace, v1alpha1.AnnotationHold+"=incident")
	c.StartController("--kaito=false")
	c.Eventually("both are shown, and still priced", soon, all(costs,
		c.says("status", allWell, `ORPHAN .* \w+ aks-\S+ gpu `+t4+` \$0.526 default/job .* UNSERVED .* wscost .* BackendSwitchedOff .* HOLD .*incident.* Fleet: 2 machines at \$0.718 an hour GPUs`),
		c.metricIs(1, "joiner_unserved_machines", "backend=kaito"), c.metricIs(1, "joiner_hold_active", "source=user"),
		c.EventSays("BackendSwitchedOff", "--kaito=true")))

	c.Kubectl("annotate", "namespace", namespace, v1alpha1.AnnotationHold+"-")
	c.Consistently("neither is deleted", aWhile, all(c.machines(2), c.PodsRunning("job"), c.deletes(0)))
}

func TestDomainsOfAnotherClusterIDAreReportedAndKept(t *testing.T) {
	c := startWithLibvirt(t)
	host := &labHost{cluster: c, Daemon: libvirttest.Start(t, libvirttest.Options{CPUs: 4, TLS: true})}
	class := host.class(c.Status().Controller.Namespace)
	c.Create(class, h.Pod("job"), h.NodePool("lab", h.Require(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeReserved), func(pool *karpv1.NodePool) {
		pool.Spec.Template.Spec.NodeClassRef.Kind, pool.Spec.Template.Spec.NodeClassRef.Name = "LibvirtNodeClass", class.Name
	}))
	c.Eventually("the pod runs", eventually, all(host.play, host.has(1), c.PodsRunning("job")))

	kept := c.untouched()
	c.StopController()
	c.StartController("--libvirt-cluster-id=another")
	c.Eventually("the claim is reported, and still priced", soon, all(host.play, c.EventSays("MachineNotOwned", "--libvirt-cluster-id"),
		c.metricIs(1, "joiner_unserved_machines", "backend=libvirt"), c.says("status", allWell, `UNSERVED .* MachineNotOwned .* Fleet: 1 machine at \$0\.0*[1-9]`)))
	c.Consistently("nothing is deleted", aWhile, all(host.play, host.has(1), kept))
}
