package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

const (
	claimWorkspace = "kaito.sh/workspace"
	poolWorkspace  = "karpenter.kaito.sh/workspace-name"
)

// workspaces stands in for KAITO's CRD, and creates Workspaces of two nodes in the namespace "team".
func (c cluster) workspaces(names ...string) {
	c.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: workspaces.kaito.sh}, spec: {
  group: kaito.sh, scope: Namespaced, names: {kind: Workspace, plural: workspaces},
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	c.Kubectl("create", "namespace", "team")
	c.Eventually("the Workspaces exist", soon, func() error {
		return c.TryApply(strings.Join(lo.Map(names, func(name string, _ int) string {
			return "---\n{apiVersion: kaito.sh/v1beta1, kind: Workspace, metadata: {namespace: team, name: " + name + "}, status: {targetNodeCount: 2}}\n"
		}), ""))
	})
}

func workspaceClaim(name, workspace string, selector ...string) *karpv1.NodeClaim {
	claim := kaitoClaim(name, d2)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("1024Gi")
	claim.Labels[claimWorkspace] = workspace
	for _, pair := range lo.Chunk(selector, 2) {
		claim.Labels[pair[0]] = pair[1]
	}
	return claim
}

func workspacePool(workspace string, replicas int64, options ...h.PoolOption) *karpv1.NodePool {
	pool := h.NodePool("team-"+workspace, append(options, h.Replicas(replicas), h.Sizes(d2), h.Taint("sku", "gpu"),
		h.Label(poolWorkspace, workspace), h.Label("karpenter.kaito.sh/workspace-namespace", "team"))...)
	pool.Labels = map[string]string{"karpenter.kaito.sh/managed-by": "kaito"}
	return pool
}

// inOneZone checks that a Workspace has n nodes in one real zone, and that each has the disk that its claim shows.
func (c cluster) inOneZone(label, workspace string, n int, diskGiB int64) func() error {
	return func() error {
		nodes := c.Nodes(client.MatchingLabels{label: workspace})
		zones := lo.UniqMap(nodes, func(node corev1.Node, _ int) string { return node.Labels[corev1.LabelTopologyZone] })
		checks := []func() error{func() error {
			return h.Expect(len(nodes) == n && len(zones) == 1 && zones[0] != "0", "%s has %d nodes in the zones %v", workspace, len(nodes), zones)
		}}
		for _, claim := range c.Claims(client.MatchingLabels{label: workspace}) {
			node, _ := lo.Find(nodes, func(node corev1.Node) bool { return node.Name == claim.Status.NodeName })
			shown, actual := claim.Status.Allocatable.StorageEphemeral().Value()>>30, node.Status.Allocatable.StorageEphemeral().Value()>>30
			checks = append(checks, func() error {
				return h.Expect(shown == diskGiB && actual == diskGiB, "%s shows %d GiB, its node has %d, want %d", claim.Name, shown, actual, diskGiB)
			})
		}
		return all(checks...)()
	}
}

func TestKAITOsWorkspacesInBothModes(t *testing.T) {
	c := start(t)
	c.workspaces("old", "new", "pinned", "named", "static")
	// KAITO's client does not ask the API server to refuse unknown fields.
	c.Create(parseObject(t, "{apiVersion: joiner.dev/v1alpha1, kind: AzureNodeClass, metadata: {name: default}, spec: {imageFamily: AzureLinux, osDiskSizeGB: 300}}"))
	inPool, onHost := workspaceClaim("wspinned", "pinned", "agentpool", "gpus"), workspaceClaim("wsnamed", "named", corev1.LabelHostname, "node-1")
	c.Create(workspaceClaim("wsold1", "old"), workspaceClaim("wsold2", "old"), workspacePool("new", 4),
		inPool, onHost, workspacePool("static", 1, h.Label("agentpool", "gpus")))
	refused := all(c.condition(inPool, "Launched", "False", "agentpool=gpus"), c.condition(onHost, "Launched", "False", corev1.LabelHostname), func() error {
		claims := c.Claims(client.MatchingLabels{poolWorkspace: "static"})
		if len(claims) != 1 {
			return fmt.Errorf("the pool with an impossible label has %d claims", len(claims))
		}
		return c.condition(&claims[0], "Launched", "False", "agentpool=gpus")()
	})
	c.Eventually("each Workspace has its nodes or says why not", soon, all(refused, c.machines(6),
		c.inOneZone(claimWorkspace, "old", 2, 892), c.inOneZone(poolWorkspace, "new", 4, 261)))
	if image := c.machineOf(&c.Claims(client.MatchingLabels{poolWorkspace: "new"})[0]).Image; !strings.Contains(image, "AzureLinux") {
		t.Errorf("the class's imageFamily gave %s", image)
	}

	c.RestartController()
	c.Create(workspaceClaim("wsold3", "old"), h.Pod("notebook", h.Tolerate("sku"), h.Select("agentpool", "wsold1")))
	c.Kubectl("scale", "nodepool", "team-new", "--replicas=5")
	c.Eventually("later nodes join the others", soon, all(c.inOneZone(claimWorkspace, "old", 3, 892), c.inOneZone(poolWorkspace, "new", 5, 261), c.PodsRunning("notebook")))

	// When its mode changes, KAITO stops managing a Workspace's claims and deletes none of them.
	c.Kubectl("delete", "workspaces", "--namespace=team", "old", "new")
	c.Eventually("idle machines go, and a busy one is shown", eventually, c.while(all(refused, c.podsStay("notebook")),
		all(c.machines(1), c.EventSays("LeftByKAITO", "default/notebook"))))
	c.check(c.creates(8))
}

func TestKAITOsClaimsAreSafeFromGPUProvisionerAndANamesakePool(t *testing.T) {
	c := start(t)
	other := h.Deployment("gpu-provisioner", 1)
	c.Create(other)
	c.Eventually("gpu-provisioner has a pod", soon, func() error { return h.Expect(len(c.Pods(other.Name)) == 1, "it has none") })
	claim, namesake := kaitoClaim("wsboth", d2), h.NodePool("kaito", h.Replicas(0))
	c.Create(claim, h.NodeClass("default"), h.NodePool("general", h.Replicas(1)))
	untouched := func() error {
		c.check(func() error { return c.Get(claim) })
		return h.Expect(len(claim.Finalizers)+len(claim.Status.Conditions) == 0, "the claim has %v and %v", claim.Finalizers, claim.Status.Conditions)
	}
	c.Eventually("the claim is left alone, and holds up no NodePool", soon, c.while(untouched, all(c.EventSays("GPUProvisionerRunning", "default/gpu-provisioner-"), c.nodes(1))))

	c.Kubectl("scale", "deployment", other.Name, "--replicas=0")
	c.Eventually("Joiner takes over", soon, c.condition(claim, "Ready", "True", ""))

	// Core would count KAITO's claim as a surplus node of this static pool, and delete it.
	c.Create(namesake)
	safe := all(c.condition(claim, "Ready", "True", ""), c.noneDrifted, c.machines(2), c.deletes(0))
	c.Eventually("the name is refused", soon, c.while(safe, c.condition(namesake, "Launchable", "False", "is reserved")))
	c.Kubectl("scale", "nodepool", namesake.Name, "--replicas=3")
	c.Consistently("the pool launches and counts nothing", aWhile/3, all(safe, c.condition(namesake, "Ready", "False", ""), func() error {
		return h.Expect(lo.FromPtr(namesake.Status.Nodes) == 0, "it counts %d nodes", lo.FromPtr(namesake.Status.Nodes))
	}))
}
