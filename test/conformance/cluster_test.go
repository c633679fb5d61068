package conformance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/test/internal/harness"
)

// The conditions of the Node Problem Detector that Joiner answers with a replacement, and with a reboot.
const (
	repairCondition = "ReadonlyFilesystem"
	rebootCondition = "KernelDeadlock"
)

// controllerArgs are the only settings that differ from Joiner's defaults, apart from the feature gates in testdata/cluster.yaml.
var controllerArgs = []string{
	"--azure-reboot",
	// The specs backdate a fault to skip its toleration. Joiner never counts from before the node's start, so the toleration must be 0.
	"--repair-tolerations=" + repairCondition + "=0s," + rebootCondition + "=0s",
	// One spec expects core's two reboots of the same node, and another waits for a blocked drain to time out.
	"--repair-relapse-window=0s",
	"--repair-drain-timeout=2m",
	// Some specs wait for core's own deadlines of 10 and 15 minutes, so Joiner's deadline must not come first.
	"--initialization-timeout=20m",
	// On a busy machine, the spec of 100 nodes starves the API server for longer than a Lease lasts.
	"--disable-leader-election",
}

// startCluster returns a sandbox with all that the suites assume of a cluster.
func startCluster(t *testing.T, dir string) *harness.Sandbox {
	sb := harness.Start(t, harness.InDir(dir), harness.RealTimers(), harness.ControllerArgs(controllerArgs...),
		harness.UpFlags("--mode="+*mode, "--scheduler-config="+filepath.Join(*suites, "kube-scheduler-config.yaml")))

	root, namespace := harness.Root(t), sb.Status().Controller.Namespace
	rights, err := harness.Run(os.Getenv("HELM"), "template", namespace, filepath.Join(root, "charts", "joiner"), "--namespace", namespace,
		"--values", filepath.Join(root, "hack", "sandbox-values.yaml"), "--values", "testdata/values.yaml", "--show-only", "templates/rbac.yaml")
	must(t, err)
	sb.Apply(rights)
	sb.Kubectl("apply", "--filename", "testdata/cluster.yaml")

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		d := deployment{sb: sb}
		err := wait.PollUntilContextCancel(t.Context(), time.Second, true, func(ctx context.Context) (bool, error) { return false, d.sync(ctx) })
		if t.Context().Err() == nil {
			t.Errorf("rolling out kube-system/karpenter: %v", err)
		}
	})
	sb.Kubectl("rollout", "status", "--namespace=kube-system", "deployment/karpenter", "--timeout=3m")
	return sb
}

// deployment makes the Deployment kube-system/karpenter stand for the sandbox's controller. Specs
// change a setting by patching its environment, and wait for a new pod to be ready and to hold the Lease.
type deployment struct {
	sb *harness.Sandbox
	// args are those with which the controller was last started.
	args []string
}

// sync handles a new pod of the Deployment as a kubelet would, by restarting the sandbox's controller with the pod's environment.
func (d *deployment) sync(ctx context.Context) error {
	var pods corev1.PodList
	if err := d.sb.Client.List(ctx, &pods, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabels{"app.kubernetes.io/instance": "karpenter"}); err != nil {
		return err
	}
	if len(pods.Items) != 1 || pods.Items[0].Status.Phase != corev1.PodPending {
		return nil
	}
	pod := &pods.Items[0]
	if err := d.restart(pod.Spec.Containers[0].Env); err != nil {
		return err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "karpenter-leader-election"}}
	if err := d.sb.Client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"holderIdentity":%q}}`, pod.Name))); err != nil {
		return err
	}
	ready := client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`))
	return client.IgnoreNotFound(d.sb.Client.Status().Patch(ctx, pod, ready))
}

// restart restarts the controller, passing each environment variable as its equivalent flag.
func (d *deployment) restart(env []corev1.EnvVar) error {
	args := []string{"controller", "start"}
	for _, v := range env {
		args = append(args, "--controller-arg=--"+strings.ToLower(strings.ReplaceAll(v.Name, "_", "-"))+"="+v.Value)
	}
	if slices.Equal(args, d.args) {
		return nil
	}
	if _, err := d.sb.TryCLI("controller", "stop"); err != nil {
		return err
	}
	d.args = args
	_, err := d.sb.TryCLI(args...)
	return err
}
