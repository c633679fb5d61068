package e2e

import (
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// unrepairable checks how many registered Nodes carry the annotation of a deletion freeze, or do-not-repair.
func (c cluster) unrepairable(n int) func() error {
	return func() error {
		got := lo.CountBy(c.Nodes(client.HasLabels{karpv1.NodePoolLabelKey}), func(node corev1.Node) bool {
			return node.Annotations[karpv1.DoNotRepairAnnotationKey] == "true" || lo.HasKey(node.Annotations, v1alpha1.AnnotationHeld)
		})
		return h.Expect(got == n, "%d nodes are held or have do-not-repair, want %d", got, n)
	}
}

func TestIncidentHoldDeletesAndRebootsNothing(t *testing.T) {
	c := start(t, h.ControllerArgs("--azure-reboot"))
	empty, orphaned := h.Pod("empty", h.OwnNode()), h.Pod("orphaned", h.OwnNode())
	c.run(4, h.NodePool("general"), empty, orphaned, h.Pod("vetoed", h.OwnNode()), h.Deployment("broken", 1, h.OwnNode()))
	class, namespace, vetoed := h.NodeClass("default"), c.Status().Controller.Namespace, c.NodeOf("vetoed")
	c.Kubectl("annotate", "node", vetoed.Name, karpv1.DoNotRepairAnnotationKey+"=true")
	pruned := h.NodePool("pruned", h.Taint("pruned", "true"))
	c.Create(pruned, h.Pod("pruned", h.InPool("pruned"), h.Tolerate("pruned")))
	c.landsOn("pruned")
	c.Kubectl("annotate", "namespace", namespace, v1alpha1.AnnotationHold+"=outage 42")
	c.Eventually("the hold shows", soon, all(c.condition(class, v1alpha1.ConditionHeld, "True", "outage 42"), c.unrepairable(5)))
	c.Kubectl("annotate", "--overwrite", "node", vetoed.Name, karpv1.DoNotDisruptAnnotationKey+"=true")

	c.KillController()
	c.forceDelete(*c.ClaimOf("orphaned"))
	c.StartController()
	c.setCondition(c.Pods("broken")[0].Spec.NodeName, "KernelDeadlock", "True")
	c.Create(h.Pod("new", h.OwnNode()))
	c.landsOn("new")
	c.Delete(empty, orphaned)
	c.Consistently("launches go on, and nothing else", 2*aWhile, all(c.untouched(), c.podsStay("broken"), c.machines(6)))
	kept := all(c.podsStay("pruned"), c.PodsRunning("pruned"), c.deletes(0))
	c.Delete(pruned)
	c.Eventually("the deleted pool's drain waits", soon, c.while(kept, c.EventSays("DrainHeld", "outage 42")))
	c.Consistently("and goes on waiting", aWhile/6, kept)

	c.Kubectl("annotate", "namespace", namespace, v1alpha1.AnnotationHold+"-")
	c.Eventually("the work is caught up, and the user's vetoes stay", eventually, all(c.Settled(3), c.restarts(1), c.unrepairable(1)))
	c.check(func() error {
		return h.Expect(c.Get(vetoed) == nil && vetoed.Annotations[karpv1.DoNotRepairAnnotationKey] == "true" &&
			vetoed.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true", "annotations %v", vetoed.Annotations)
	})
}

func TestClusterOperationLosesNoClaim(t *testing.T) {
	t.Parallel()
	for state, mode := range map[string]string{"Stopped": h.Machines, "Upgrading": h.Pools} {
		t.Run(strings.ToLower(state), func(t *testing.T) {
			c := start(t, h.DefaultMode(mode))
			c.run(2, h.NodePool("one"), h.NodePool("two"), h.Deployment("one", 1, h.InPool("one")), h.Deployment("two", 1, h.InPool("two")))
			class, uids := h.NodeClass("default"), c.claimUIDs()
			kept := all(c.deletes(0), func() error {
				live := lo.Filter(c.Claims(), func(claim karpv1.NodeClaim, _ int) bool { return uids.Has(claim.UID) && claim.DeletionTimestamp == nil })
				return h.Expect(len(live) == 2, "a claim was lost")
			})
			c.Fault("cluster", "state="+state)
			c.Eventually("the hold shows", soon, c.while(kept, all(c.condition(class, v1alpha1.ConditionHeld, "True", state), c.unrepairable(2))))
			c.RestartController()
			c.Consistently("no claim is lost", 2*aWhile, kept)
			c.ClearFaults()
			c.Eventually("the hold ends", soon, c.while(kept, all(c.condition(class, v1alpha1.ConditionHeld, "False", ""), c.unrepairable(0), c.noPodPending)))
			c.Consistently("nor afterwards", aWhile, all(kept, c.PodsRunning("one", "two")))
		})
	}
}
