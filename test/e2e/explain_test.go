package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// The plug-in's exit codes.
const (
	allWell     = 0
	needsAction = 3
	needsTime   = 4
)

// says checks a command's exit code, and that its output matches, with any run of spaces and line breaks as one space.
func (c cluster) says(command string, code int, pattern string) func() error {
	return func() error {
		out, err := h.Run(h.Binary(c.t, "kubectl-joiner"), append(strings.Fields(command), "--kubeconfig", c.Kubeconfig)...)
		got := 0
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			got = exit.ExitCode()
		}
		if got != code || !regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(out), " ")) {
			return errors.Join(fmt.Errorf("%s: want code %d and %q, got code %d and\n%s", command, code, pattern, got, out), err)
		}
		c.t.Logf("$ kubectl joiner %s\n%s", command, out)
		return nil
	}
}

func TestExplainNamesEachCause(t *testing.T) {
	c := start(t, h.ControllerArgs("--capacity-block=1h", "--initialization-timeout=1h"))
	const soldOut = "Standard_NC40ads_H100_v5"
	c.Fault("quota", "size="+a100, "limit=10")
	c.Fault("sold-out", "size="+soldOut)
	c.Fault("no-gpu", "size="+t4Large)
	// Core must not plan before the controller has read the quota.
	c.Create(h.NodeClass("default"), h.NodePool("a100", h.Sizes(a100)))
	c.Eventually("instance-types shows the quota", soon, c.says("instance-types --gpu a100", allWell,
		`a100 `+a100+` 24 220Gi 1 a100 on-demand \$3.673 eastus-1,eastus-2,eastus-3 QuotaExceeded 0 0/10 .*A100`))

	limited := h.NodePool("limited", h.Sizes(d4))
	limited.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("2")}
	idle := h.Pod("idle", h.InPool("frozen"), h.GPUs(1))
	c.Create(
		h.NodeClass("overlay", func(s *v1alpha1.AzureNodeClassSpec) { s.PodSubnetID = subnets + "pods" }),
		h.NodePool("general", h.Sizes(d2)), h.NodePool("tainted", h.Taint("team", "ml")), h.NodePool("broken", h.Class("overlay")), limited,
		h.NodePool("h100", h.Sizes(soldOut)), h.NodePool("t4", h.Sizes(t4Large)), h.NodePool("frozen", h.Sizes(t4), budget("0")),

		h.Pod("taint", h.InPool("tainted")),
		h.Pod("requirement", h.InPool("general"), h.Select(corev1.LabelArchStable, "arm64")),
		h.Pod("large", h.InPool("general"), h.CPU("500")),
		h.Pod("limit", h.InPool("limited")),
		h.Pod("quota", h.InPool("a100"), h.GPUs(1)),
		h.Pod("sold-out", h.InPool("h100"), h.GPUs(1)),
		h.Pod("class", h.InPool("broken")),
		h.Pod("no-gpu", h.InPool("t4"), h.GPUs(1)),
		h.Pod("nvidia", h.Select("nvidia.com/gpu.product", "NVIDIA-A100-80GB-PCIe"), h.GPUs(1)),
		// The plug-in must know AKS's labels as the controller does.
		h.Pod("aks-label", h.InPool("a100"), h.Select("kubernetes.azure.com/accelerator", "nvidia")),
		h.Pod("vetoes", h.InPool("general"), h.OwnNode(), doNotDisrupt()), h.Deployment("quorum", 1, h.InPool("general"), h.OwnNode()), idle,
	)
	c.disruptionBudget("quorum", 1)
	c.Eventually("the pods that can run do", eventually, c.PodsRunning("vetoes", "quorum", "idle"))
	explains := func(object string, code int, first string) {
		t.Helper()
		c.Eventually("explain "+object, soon, c.says("explain "+object, code, `^[^.]*\. `+first))
	}
	explains("pod/taint", needsAction, `TaintNotTolerated \(NodePool tainted\) .*team=ml:NoSchedule`)
	explains("pod/requirement", needsAction, `RequirementMismatch .*kubernetes.io/arch In \[arm64\], and the NodePool has kubernetes.io/arch In \[amd64\]`)
	explains("pod/large", needsAction, `TooLarge .*500 of cpu is asked for`)
	explains("pod/limit", needsAction, `NodePoolLimit \(NodePool limited\) Why: the limit on cpu is 2, with 0 in use`)
	explains("pod/quota", needsAction, `QuotaExceeded \(NodePool a100\) Why: 0 of 10 .*A100.* in use, and a `+a100+` needs 24`)
	explains("pod/aks-label", needsAction, `QuotaExceeded`)
	explains("pod/class", needsAction, `NodeClassNotReady .*AzureNodeClass overlay is not ready \(SubnetUnsuitable\)`)
	explains("pod/nvidia", needsAction, `NVIDIALabel .*joiner.dev/instance-gpu-name: a100 instead`)
	explains("pod/no-gpu", needsTime, `GPUNotAdvertised .*advertises 0 of 1 nvidia.com/gpu`)
	explains("pod/sold-out", needsTime, `SoldOut \(NodePool h100\) .*Until: 20\S+Z, in 5\dm`)
	c.check(c.says("explain pod/vetoes", allWell, `runs on node`))

	frozen := c.ClaimOf("idle")
	c.Eventually("status shows the fleet", soon, c.says("status", allWell, `frozen `+t4+` 1/1 t4 Ready \S+ \$0.526 .*`+
		`LAUNCH .* t4 `+t4Large+` 0/1 t4 Initializing .*BLOCKED .*`+soldOut+` .*SoldOut .*Fleet: 4 machines at \$1.470 an hour`))
	c.Delete(idle)
	explains("node/"+frozen.Status.NodeName, needsAction, `DisruptionBudget \(NodePool frozen\) .*nodes: "0" lets 0 of 1 nodes go as Empty`)
	c.Eventually("status prices the idle GPU", soon, func() error {
		var status struct {
			Fleet struct {
				GPUs struct{ Idle, IdleHourlyCost float64 }
			}
		}
		out, err := h.Run(h.Binary(t, "kubectl-joiner"), "status", "-o", "json", "--kubeconfig", c.Kubeconfig)
		err = errors.Join(err, json.Unmarshal([]byte(out), &status))
		return errors.Join(err, h.Expect(status.Fleet.GPUs.Idle == 1 && math.Abs(status.Fleet.GPUs.IdleHourlyCost-0.526) < 1e-9, "got %s", out))
	})

	vetoed, quorum := c.ClaimOf("vetoes"), c.Pods("quorum")[0].Spec.NodeName
	c.Delete(vetoed)
	c.Kubectl("delete", "node", quorum, "--wait=false")
	explains("nodeclaim/"+vetoed.Name, needsAction, `DoNotDisrupt .*is on pod default/vetoes`)
	explains("node/"+quorum, needsAction, `PodDisruptionBudget .*default/quorum allows no eviction`)

	c.Fault("cluster", "state=Upgrading")
	c.Eventually("status shows the upgrade", soon, c.says("status", allWell, `PlatformBusy`))
	c.Create(h.Pod("upgrade", h.InPool("tainted"), h.Tolerate("team")))
	explains("pod/upgrade", needsTime, `PlatformBusy .*the AKS cluster is Upgrading`)

	c.StopController()
	explains("pod/upgrade", needsAction, `ControllerNotRunning`)
}
