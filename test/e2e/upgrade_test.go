package e2e

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// protectedPods checks the names of the pods that have the label that Joiner's budget selects.
func (c cluster) protectedPods(want ...string) func() error {
	return func() error {
		var pods corev1.PodList
		if err := c.Client.List(c.t.Context(), &pods, client.HasLabels{v1alpha1.LabelUpgradeProtected}); err != nil {
			return err
		}
		got := lo.Map(pods.Items, func(pod corev1.Pod, _ int) string { return pod.Name })
		return h.Expect(lo.ElementsMatch(got, want), "%q are protected, want %q", got, want)
	}
}

func TestJobsOutliveAnUpgradeByAKS(t *testing.T) {
	c := start(t)
	class, graced := h.NodeClass("default"), h.NodePool("graced")
	graced.Spec.Template.Spec.TerminationGracePeriod = &metav1.Duration{Duration: time.Second}
	graced.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
	c.run(3, h.NodePool("jobs"), graced, kaitoClaim("ws", d4),
		h.Pod("job", h.InPool("jobs"), doNotDisrupt()), h.Pod("graced", h.InPool("graced"), doNotDisrupt()),
		h.Pod("chat", h.Tolerate("sku"), h.Select("kaito.sh/workspace", "chat-ws"), doNotDisrupt()))
	// This budget of the user's would let the pod go.
	c.disruptionBudget("job", 0)
	c.Eventually("the pods are protected", soon, all(c.protectedPods("job", "graced", "chat"), c.EventSays("ProtectedFromUpgrades", "NodeImage")))

	jobs := all(c.podsStay("job"), c.podsStay("graced"), c.podsStay("chat"), c.deletes(0))
	claim := c.ClaimOf("job")
	upgradesFailed := func() error {
		failed := lo.CountBy(c.Machines(), func(m h.Machine) bool { return m.State == "Failed" })
		return h.Expect(failed == 3, "%d machines have failed their upgrade, want 3", failed)
	}
	c.Fault("cluster", "state=Upgrading", "drainTimeout=4s")
	c.Eventually("AKS gives up", soon, c.while(jobs, upgradesFailed))

	// Writing the new tag to the old machines would resume their upgrades.
	c.Update(class, func() { class.Spec.Tags = map[string]v1alpha1.TagValue{"team": "ml"} })
	c.Create(h.Pod("new", h.InPool("jobs"), h.CPU("6")))
	c.Eventually("launches go on, and the node is drifted", soon, c.while(all(jobs, upgradesFailed),
		all(c.PodsRunning("new"), c.condition(claim, karpv1.ConditionTypeDrifted, "True", "UpgradeFailed"))))

	gracedClaim := c.ClaimOf("graced")
	c.Delete(gracedClaim)
	c.Kubectl("annotate", "pod", "job", karpv1.DoNotDisruptAnnotationKey+"-")
	c.Eventually("the budget holds up neither a grace period nor drift", eventually, all(c.gone(gracedClaim), c.gone(claim), c.protectedPods("chat")))

	c.StopController()
	c.Kubectl("delete", "clusterrole", "joiner-sandbox-upgrade-protection")
	c.Eventually("the budget goes with the chart's role for the protection", soon,
		c.gone(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceDefault, Name: v1alpha1.UpgradeBudgetName}}))
}
