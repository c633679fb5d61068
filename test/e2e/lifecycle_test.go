package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// This test follows the docs' own commands, from installing to uninstalling. The sandbox's controller stands in for the hosted pod.
func TestFromInstallToUninstallByTheManual(t *testing.T) {
	c := start(t, h.ControllerArgs("--exit-on-kubeconfig-change"), h.BootDelay(time.Second))
	c.installHosted()
	c.run(2, h.NodePool("old", h.Sizes(d2, t4)), h.Deployment("web", 1), kaitoClaim("ws1", a100))
	c.doctorFindsAndRemediesMend()
	c.pruneIsRefused()
	c.renamePool()
	c.takeCRDFromArgo()
	c.uninstallOnlyTheController()
	c.uninstall()
}

func (c cluster) installHosted() {
	values, err := os.ReadFile(filepath.Join(h.Root(c.t), "hack", "sandbox-values.yaml"))
	c.check(func() error {
		return errors.Join(err, os.WriteFile(filepath.Join(c.Dir, "values.yaml"), append(values, "replicas: 1\ndevicePlugin: {enabled: true}\n"...), 0o600))
	})
	c.Follow("hosted.md", "1. Prepare the scaled cluster")
	c.renewKubeconfig()
	c.Eventually("the controller ends, to take up the new kubeconfig", soon, c.controllerEnded)
	c.check(func() error {
		return h.Expect(strings.Contains(c.ControllerLog(), "changed kubeconfig"), "it ended for another reason")
	})
	c.Excuse()
	c.Follow("hosted.md", "3. Start the controller")
	c.StartController()
}

// renewKubeconfig follows the docs to create the controller's kubeconfig, and copies it from the Secret as a kubelet's mount would.
func (c cluster) renewKubeconfig() {
	c.Follow("hosted.md", "2. Give the controller a kubeconfig")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "prod-scaler", Name: "joiner-kubeconfig"}}
	c.check(func() error { return c.Get(secret) }, func() error {
		return os.WriteFile(filepath.Join(c.Dir, ".joiner-sandbox", "run", "joiner.kubeconfig"), secret.Data["kubeconfig"], 0o600)
	})
}

func (c cluster) controllerEnded() error { return h.Expect(!c.Status().Controller.Running, "it runs") }

// doctorSays checks the exit code, and that each wanted "check Status text" is among the findings.
func (c cluster) doctorSays(wantCode int, wanted ...string) func() error {
	return func() error {
		out, err := h.Run(h.Binary(c.t, "kubectl-joiner"), "doctor", "--kubeconfig", c.Kubeconfig, "--output=json")
		code := 0
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			code = exit.ExitCode()
		}
		type finding struct{ Check, Status, Message, Remedy string }
		var report struct{ Findings []finding }
		if jsonErr := json.Unmarshal([]byte(out), &report); jsonErr != nil || code != wantCode {
			return fmt.Errorf("doctor: %w, want the exit code %d:\n%s", errors.Join(err, jsonErr), wantCode, out)
		}
		for _, want := range wanted {
			parts := strings.SplitN(want, " ", 3)
			if !slices.ContainsFunc(report.Findings, func(f finding) bool {
				return f.Check == parts[0] && f.Status == parts[1] && strings.Contains(f.Message+f.Remedy, parts[2])
			}) {
				return fmt.Errorf("doctor does not say %q:\n%s", want, out)
			}
		}
		return nil
	}
}

func (c cluster) doctorFindsAndRemediesMend() {
	healthy := c.doctorSays(0, "crds Pass served", "controller Pass leads", "rights Pass its settings", "platform Pass Azure accepts",
		"quota Pass NodePool old", "device-plugin Pass joiner-device-plugin", "autoscalers Pass no sign")
	c.Eventually("doctor finds nothing", soon, healthy)

	const missing = "create pods/eviction; patch nodes/status"
	role, class, rival := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "joiner"}}, h.NodeClass("default"), h.Deployment("karpenter", 1, h.InPool("none"))
	c.Update(role, func() {
		role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
			return r.Resources[0] == "pods/eviction" || r.Resources[0] == "nodes/status"
		})
	})
	c.Fault("quota", "size="+t4, "limit=0")
	c.Create(rival)
	c.Kubectl("delete", "daemonset", "joiner-device-plugin", "--namespace", c.Status().Controller.Namespace)
	c.Kubectl("patch", "crd", "azurenodeclasses.joiner.dev", "--type=json", "--patch",
		`[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/spotMaxPrice"}]`)
	c.Eventually("one condition has both rights", soon, c.condition(class, v1alpha1.ConditionRightsGranted, "False", missing))
	c.Eventually("doctor finds each fault", soon, c.doctorSays(3, "crds Fail spec.spotMaxPrice", "rights Fail "+missing,
		"quota Warn request more", "device-plugin Warn devicePlugin.enabled", "autoscalers Fail default/karpenter"))
	c.Fault("forbidden")
	c.Eventually("doctor finds that Azure refuses", soon, c.doctorSays(3, "platform Fail AuthorizationFailed"))

	c.ClearFaults()
	c.Delete(rival)
	c.Follow("upgrade.md", "Managing the CRDs yourself")
	c.Shell("helm upgrade joiner charts/joiner --namespace joiner --reset-then-reuse-values --force-conflicts")
	c.Eventually("the remedies have worked", soon, healthy)
	c.Excuse()
	c.t.Log("\n" + c.Shell("kubectl joiner doctor"))
}

// deletion returns a check that a dry run of kubectl delete is refused with the text refusal, or succeeds if refusal is empty.
func (c cluster) deletion(refusal string, args ...string) func() error {
	return func() error {
		_, err := c.TryKubectl(append([]string{"delete", "--dry-run=server"}, args...)...)
		return h.Expect(refusal == "" && err == nil || refusal != "" && strings.Contains(fmt.Sprint(err), refusal), "deleting %s: got %v, want %q", args, err, refusal)
	}
}

func (c cluster) pruneIsRefused() {
	c.Follow("gitops.md", "Refuse the deletion")
	c.Create(h.NodePool("new", h.Sizes(d2)))
	c.Eventually("the policy is in force", soon, c.deletion("kubectl annotate nodepools old joiner.dev/allow-delete=true", "nodepool", "old"))
	c.check(
		c.deletion("stop all launches", "azurenodeclass", "default"),
		c.deletion("all of its objects", "crd", "nodeclaims.karpenter.sh"),
		c.deletion("all of its objects", "crd", "libvirtnodeclasses.joiner.dev"),
		c.deletion("", "crd", "nodeoverlays.karpenter.sh"),
		c.deletion("", "nodepool", "new"),
	)
	if err := c.Client.DeleteAllOf(c.t.Context(), &karpv1.NodePool{}, client.DryRunAll); !strings.Contains(fmt.Sprint(err), "would drain") {
		c.t.Errorf("deleting all NodePools in one call: got %v, want a refusal", err)
	}
	c.Kubectl("annotate", "nodepool", "old", "joiner.dev/allow-delete=true")
	c.check(c.deletion("", "nodepool", "old"))
	c.Kubectl("annotate", "nodepool", "old", "joiner.dev/allow-delete-")
}

func (c cluster) renamePool() {
	old := c.claimsOf("old")[0]
	c.Follow("gitops.md", "Rename a NodePool")
	replacementFirst := func() error {
		leaving := c.gone(&old)() == nil || old.DeletionTimestamp != nil
		return h.Expect(!leaving || slices.ContainsFunc(c.claimsOf("new"), func(claim karpv1.NodeClaim) bool { return claim.StatusConditions().Root().IsTrue() }),
			"the old node goes before the new pool has one")
	}
	c.Eventually("the pod has moved", eventually, c.while(replacementFirst, all(c.gone(&old), c.Settled(2), c.PodsRunning("web"))))
	c.Eventually("the empty pool may go", soon, c.deletion("", "nodepool", "old"))
}

func (c cluster) takeCRDFromArgo() {
	c.Kubectl("annotate", "crd", "nodepools.karpenter.sh", "argocd.argoproj.io/tracking-id=app", "--field-manager=argocd-controller")
	c.Follow("gitops.md", "The chart and its CRDs")
	if metadata := c.Kubectl("get", "crd", "nodepools.karpenter.sh", "--show-managed-fields", "--output=jsonpath={.metadata}"); strings.Contains(metadata, "argocd") {
		c.t.Errorf("Argo CD's marks are still there: %s", metadata)
	}
}

func (c cluster) uninstallOnlyTheController() {
	untouched := all(c.untouched(), c.podsStay("web"), c.Settled(2))
	c.Shell("helm uninstall joiner --namespace joiner")
	c.endController()
	c.Consistently("the fleet outlives the release", 3*time.Second, untouched)

	c.Follow("hosted.md", "1. Prepare the scaled cluster")
	c.renewKubeconfig()
	c.StartController()
	c.Eventually("a new release takes the fleet up", soon, c.while(untouched, c.doctorSays(0)))
}

// endController sends SIGTERM to a controller that has just lost its rights, as the end of its pod would.
func (c cluster) endController() {
	_, _ = c.TryCLI("controller", "stop") // It may have lost its Lease, and ended already.
	c.check(c.controllerEnded)
	c.Excuse()
}

func (c cluster) uninstall() {
	c.Shell("kubectl annotate namespace joiner joiner.dev/hold=forgotten")
	c.Follow("uninstall.md", "1. Stop what would bring machines back")
	c.Eventually("the policy has gone", soon, c.deletion("", "nodepool", "new"))
	foreign := h.NodePool("foreign")
	foreign.Spec.Template.Spec.NodeClassRef.Group = "example.com"
	c.Create(foreign)
	c.Follow("uninstall.md", "2. Remove the machines")
	c.check(c.Settled(0), func() error { return c.Get(foreign) })
	c.Eventually("doctor judges Azure without a class", soon, c.doctorSays(0, "platform Pass list the cluster's pools"))

	c.Shell("helm uninstall joiner --namespace prod-scaler")
	c.StopController()
	c.Follow("uninstall.md", "4. Remove Joiner")
	for line := range strings.Lines(c.Kubectl("get", "crds,namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies", "--output=name")) {
		// The sandbox has made two roles, a binding and an admission policy for itself.
		own := !strings.HasPrefix(line, "namespace") && strings.HasSuffix(line, "/joiner-sandbox\n") || strings.HasSuffix(line, "/joiner-sandbox-upgrade-protection\n")
		if !own && (strings.Contains(line, "joiner") || strings.HasPrefix(line, "customresourcedefinition")) {
			c.t.Errorf("left behind: %s", line)
		}
	}
}
