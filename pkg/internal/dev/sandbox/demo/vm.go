package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/control"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

const (
	vmPod    = "hello"
	greeting = "Hello from"
)

// vmStage is a stage with real virtual machines.
type vmStage struct {
	*stage
	host control.LibvirtStatus
	// guest is the machine's name, and freeAddresses the count from before it.
	guest         string
	freeAddresses int64
}

// RunVM tells the story of one virtual machine on the empty libvirt sandbox in dir.
func RunVM(ctx context.Context, dir workdir.Dir, out io.Writer) error {
	base, err := newStage(dir, out)
	if err != nil {
		return err
	}
	base.patience = 15 * time.Minute
	status, err := base.sandbox.Status(ctx)
	if err != nil {
		return err
	}
	s := &vmStage{stage: base, host: *status.Libvirt}
	return s.tell(ctx, []chapter{
		{"Say what Joiner may start", s.describeHost},
		{"A pending pod starts a virtual machine", s.launch},
		{"It joins with kubeadm, and runs the pod", s.join},
		{"The pod goes, and so does all of the machine", s.remove},
	})
}

func (s *vmStage) describeHost(ctx context.Context) error {
	s.say("A LibvirtNodeClass names one host, reached over TLS, a node image, a subnet and a shape.")
	manifest, err := os.ReadFile(s.host.Manifest)
	if err != nil {
		return err
	}
	if err := s.kubectl(ctx, string(manifest), "apply", "-f", "-"); err != nil {
		return err
	}
	err = s.until(ctx, "the class to be ready", func(ctx context.Context) (err error) {
		s.freeAddresses, err = s.addressesLeft(ctx)
		return errors.Join(err, s.poolsReady(ctx))
	})
	if err != nil {
		return err
	}
	s.say("Joiner has copied the image to the host. There are %d free addresses and no machine.", s.freeAddresses)
	return s.kubectl(ctx, "", "get", "libvirtnodeclasses")
}

func (s *vmStage) launch(ctx context.Context) error {
	s.say("Pod %s asks for half a CPU, and the cluster has no node.", vmPod)
	pod := cpuPod(vmPod)
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("500m")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	pod.Spec.Containers[0].Image = "sandbox.invalid/busybox:1"
	pod.Spec.Containers[0].Command = []string{"sh", "-c", "echo " + greeting + " $(uname -sr), up for $(cut -d. -f1 /proc/uptime) seconds; exec sleep inf"}
	if err := s.create(ctx, pod); err != nil {
		return err
	}
	if err := s.kubectl(ctx, "", "get", "pods"); err != nil {
		return err
	}
	if err := s.until(ctx, "a guest to start", s.guestRuns); err != nil {
		return err
	}
	s.say("Guest %s runs, with its own disk, seed and bootstrap token.", s.guest)
	return s.showParts(ctx)
}

func (s *vmStage) join(ctx context.Context) error {
	if s.host.KVM {
		s.say("It boots under KVM.")
	} else {
		s.say("It boots under software emulation, without KVM, which takes a few minutes.")
	}
	err := s.until(ctx, "the pod to run", func(ctx context.Context) error {
		_, err := s.claimOf(ctx, vmPod)
		return errors.Join(err, s.noTokens(ctx))
	})
	if err != nil {
		return err
	}
	s.say("The node has registered, its token is revoked, and the pod runs.")
	if err := s.kubectl(ctx, "", "get", "nodes", "--output=wide"); err != nil {
		return err
	}
	if err := s.until(ctx, "the pod's log", s.greeted); err != nil {
		return err
	}
	return s.kubectl(ctx, "", "logs", vmPod)
}

func (s *vmStage) remove(ctx context.Context) error {
	if err := s.kubectl(ctx, "", "delete", "pod", vmPod); err != nil {
		return err
	}
	s.say("Karpenter makes sure that a node stays empty before it goes, which takes about half a minute.")
	err := s.until(ctx, "the machine to go", func(ctx context.Context) error {
		return errors.Join(s.empty(ctx), s.noVolumes(), s.noTokens(ctx), s.addressFree(ctx))
	})
	if err != nil {
		return err
	}
	s.say("The guest, its disk, its seed and its token are gone, and all %d addresses are free. The image stays.", s.freeAddresses)
	return s.showParts(ctx)
}

func (s *vmStage) showParts(ctx context.Context) error {
	virsh, ls := exec.CommandContext(ctx, "virsh", "list", "--all"), exec.CommandContext(ctx, "ls", "-1sh", filepath.Base(s.host.Pool))
	virsh.Env, ls.Dir = []string{"LIBVIRT_DEFAULT_URI=" + s.host.URI}, filepath.Dir(s.host.Pool)
	if err := errors.Join(s.run("", virsh), s.run("", ls)); err != nil {
		return err
	}
	return s.kubectl(ctx, "", "get", "secrets", "--namespace=kube-system")
}

func (s *vmStage) guestRuns(ctx context.Context) error {
	machines, err := s.sandbox.Machines(ctx)
	if err != nil {
		return err
	}
	if len(machines) != 1 || machines[0].State != "running" {
		return fmt.Errorf("the host has %v", machines)
	}
	s.guest = machines[0].Name
	return nil
}

func (s *vmStage) greeted(ctx context.Context) error {
	log, err := exec.CommandContext(ctx, s.dir.Kubectl(), "--kubeconfig", s.dir.Kubeconfig(), "logs", vmPod).CombinedOutput()
	if err != nil || !strings.Contains(string(log), greeting) {
		return fmt.Errorf("kubectl logs says %q", log)
	}
	return nil
}

func (s *vmStage) addressesLeft(ctx context.Context) (int64, error) {
	var class v1alpha1.LibvirtNodeClass
	if err := s.kube.Get(ctx, client.ObjectKey{Name: "default"}, &class); err != nil {
		return 0, err
	}
	if ready := class.StatusConditions().Root(); !ready.IsTrue() || len(class.Status.Hosts) == 0 || class.Status.Hosts[0].FreeAddresses == nil {
		return 0, fmt.Errorf("the class is not ready: %s", ready.Message)
	}
	return *class.Status.Hosts[0].FreeAddresses, nil
}

func (s *vmStage) addressFree(ctx context.Context) error {
	free, err := s.addressesLeft(ctx)
	if err == nil && free != s.freeAddresses {
		return fmt.Errorf("%d of %d addresses are free", free, s.freeAddresses)
	}
	return err
}

func (s *vmStage) noVolumes() error {
	volumes, err := os.ReadDir(s.host.Pool)
	for _, volume := range volumes {
		if strings.HasPrefix(volume.Name(), s.guest) {
			return fmt.Errorf("volume %s is left", volume.Name())
		}
	}
	return err
}

func (s *vmStage) noTokens(ctx context.Context) error {
	var tokens corev1.SecretList
	err := s.kube.List(ctx, &tokens, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)})
	if len(tokens.Items) > 0 {
		return fmt.Errorf("there are %d bootstrap tokens", len(tokens.Items))
	}
	return err
}
