package e2e

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

func TestEvictionNoticeStopsEveryPodAndReplacesTheNode(t *testing.T) {
	c := start(t, onMachines(), h.ControllerArgs("--capacity-block=10m"))
	c.disruptionBudget("train", 1)
	// Core alone would leave a pod with a short grace period running until just before the end.
	quick := func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(2)) }
	c.run(1, h.NodePool("spot", spot(), h.Sizes(d4), budget("0")),
		h.Deployment("train", 1, h.Tolerate(spotTaint), doNotDisrupt(), quick), h.Pod("tolerates-all", h.Tolerate(""), h.Select(spotTaint, "spot"), quick))
	before, replaced, pod := c.Machines()[0], c.replaced(1), &c.Pods("train")[0]

	c.Fault("advisory", "node="+pod.Spec.NodeName)
	safe := all(c.untouched(), c.podsStay("train"))
	c.Eventually("advice to rebalance is passed on", soon, c.while(safe, c.EventSays("PlatformAdvisory", "SpotRebalanceRecommendation")))
	c.Consistently("and ends nothing", 3*time.Second, safe)

	// The notice is long, so that only Joiner can be what ends the pods.
	c.Fault("evict", "node="+pod.Spec.NodeName, "notice=1h")
	c.Eventually("both pods are stopped", soon, all(c.gone(pod), c.gone(h.Pod("tolerates-all"))))
	c.Eventually("the node is replaced", soon, all(replaced, c.creates(2), c.EventSays("SpotEviction", pod.Spec.NodeName)))
	if after := c.Machines()[0]; after.Zone == before.Zone && after.CapacityType == before.CapacityType {
		t.Errorf("the replacement is on the evicted offering: %+v", after)
	}
}

func TestVanishedMachineIsCleanedUp(t *testing.T) {
	t.Parallel()
	for name, keepNodes := range map[string]bool{"the cloud controller removes the node": false, "the node stays": true} {
		t.Run(name, func(t *testing.T) {
			// The long toleration keeps node repair from deleting the node first.
			c := start(t, h.DefaultMode(lo.Ternary(keepNodes, h.Machines, h.Pools)), h.ControllerArgs("--repair-not-ready-toleration=1h"))
			if keepNodes {
				c.Fault("keep-nodes")
			}
			c.disruptionBudget("web", 2)
			c.run(2, h.NodePool("spot", spot(), budget("0")), h.Deployment("web", 2, h.Tolerate(spotTaint), h.OwnNode(), doNotDisrupt()))
			claims, replaced := c.Claims(), c.replaced(2)
			c.Fault("vanish", "node="+claims[0].Status.NodeName)
			c.Fault("remove-pool", "name="+c.machineOf(&claims[1]).Name)
			c.Eventually("what is left of them goes, and the pods get new machines", eventually, all(replaced, c.readyPods("web", 2)))
		})
	}
}
