package unserved

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
)

// launched is a claim as Joiner leaves it, at $2.
func launched(name, group, kind string) *karpv1.NodeClaim {
	claim := bf.ClaimOf(bf.Pool("train"), name)
	claim.Spec.NodeClassRef.Group, claim.Spec.NodeClassRef.Kind = group, kind
	claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[v1alpha1.LabelInstanceCPU] = "small", "2"
	claim.Annotations[v1alpha1.AnnotationHourlyPrice], claim.Status.ProviderID = "2", bf.ProviderID(backend.MachineID("m-"+name))
	return claim
}

func controllerOf(w *testenv.World) *Controller {
	w.Pass(0)
	c := &Controller{Client: w.Client, Recorder: w, Platforms: platform.Set{w.Platform}, Interval: time.Second}
	reviewWith(c, false, false)
	return c
}

func reviewWith(c *Controller, hidesNodePool, handedOver bool) {
	c.Reviews = append(c.Reviews[:0], func(context.Context, client.Reader) loop.Review {
		return kaito.Review{HidesNodePool: hidesNodePool, HandedOver: func() bool { return handedOver }}
	})
}

func expect(t *testing.T, c *Controller, want ...string) {
	t.Helper()
	if err := c.Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := lo.Map(c.Found(), func(u cost.Unserved, _ int) string {
		return fmt.Sprintf("%s %s %s%v billed=%t $%v", u.Backend, u.Reason, u.NodeClaim, u.Nodes, u.Billed, u.Price)
	})
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatABackEndThatIsOffLeavesBehind(t *testing.T) {
	libvirt, own := launched("vm", "joiner.dev", "LibvirtNodeClass"), launched("ws", "kaito.sh", "KaitoNodeClass")
	waiting, theirs := launched("waiting", "joiner.dev", "LibvirtNodeClass"), launched("theirs", "kaito.sh", "KaitoNodeClass")
	waiting.Status.ProviderID, waiting.Annotations = "", nil
	delete(theirs.Labels, v1alpha1.LabelInstanceCPU)
	onLibvirt := func(claim string) *corev1.Node {
		node := bf.Node(claim, corev1.ConditionTrue)
		node.Spec.ProviderID = "libvirt:///" + claim
		node.Labels = map[string]string{v1alpha1.LabelNodeClaimUID: claim, karpv1.NodeClassLabelKey(libvirt.Spec.NodeClassRef.GroupKind()): "lab"}
		return node
	}
	objects := []client.Object{
		libvirt, onLibvirt("vm"), onLibvirt("lost"), own, waiting, theirs,
		launched("other", "karpenter.azure.com", "AKSNodeClass"), launched("served", "joiner.dev", "AzureNodeClass"), bf.Node("orphan", corev1.ConditionTrue),
	}
	w := testenv.New(t, objects...)
	w.Fake.Put(bf.Running("served"))
	w.Fake.Put(bf.Running("orphan"))
	c := controllerOf(w)

	onHosts := []string{"libvirt BackendSwitchedOff [node-lost] billed=true $0", "libvirt BackendSwitchedOff vm[] billed=true $2", "libvirt BackendSwitchedOff waiting[] billed=false $0"}
	expect(t, c, append(onHosts, "kaito BackendSwitchedOff ws[] billed=true $2")...)
	if len(w.Events) != 4 || w.Fake.Calls(bf.Get)+w.Fake.Calls(bf.Delete) != 0 || !lo.EveryBy(objects, w.Exists) {
		t.Errorf("want an event for each, no call to the platform and no deletion; got the events %v", w.Events)
	}
	reviewWith(c, false, true)
	expect(t, c, onHosts...)
}

func TestAMachineOfAnotherClusterIsReportedThroughAnOutage(t *testing.T) {
	w := testenv.New(t, launched("a", "joiner.dev", "AzureNodeClass"), bf.Node("a", corev1.ConditionTrue), bf.Node("b", corev1.ConditionTrue))
	c := controllerOf(w)
	both := []string{"fake MachineNotOwned [node-b] billed=true $0", "fake MachineNotOwned a[] billed=true $2"}
	for _, step := range []struct {
		answer error
		want   []string
	}{{bf.ErrOutage, nil}, {backend.ErrForeign, both}, {bf.ErrOutage, both}, {backend.ErrNotFound, nil}} {
		w.Time.Step(c.Interval)
		w.Fake.Fail(step.answer, bf.Get)
		expect(t, c, step.want...)
	}
}

func TestALaunchThatAwaitsItsAnswerCostsNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		claim := launched("a", "joiner.dev", "AzureNodeClass")
		w := testenv.New(t, claim)
		c := controllerOf(w)
		defer w.Fake.Hang(bf.Launch)()
		go func() { _, _ = w.Inventory.Launch(t.Context(), backend.Request{Owner: backend.OwnerOf(claim)}) }()
		synctest.Wait()
		if expect(t, c); w.Fake.Calls(bf.Launch) != 1 || w.Fake.Calls(bf.Get) != 0 {
			t.Errorf("%d launches and %d reads, want one launch and no read", w.Fake.Calls(bf.Launch), w.Fake.Calls(bf.Get))
		}
	})
}

type yielding struct{ backend.Backend }

func (yielding) Yielded() bool { return true }

func TestClaimsLeftToAGPUProvisionerThatIsNotReady(t *testing.T) {
	running, waiting := launched("running", "kaito.sh", "KaitoNodeClass"), launched("waiting", "kaito.sh", "KaitoNodeClass")
	waiting.Status.ProviderID, waiting.Annotations = "", nil
	w := testenv.New(t, running, waiting)
	w.ClassKind = running.Spec.NodeClassRef.GroupKind()
	w.Fake.Put(bf.Running("running"))
	c := controllerOf(w)
	expect(t, c)
	w.Backend = yielding{w.Backend}
	expect(t, c, "fake GPUProvisionerNotReady running[] billed=false $2", "fake GPUProvisionerNotReady waiting[] billed=false $0")
	reviewWith(c, false, true)
	expect(t, c)
}

func TestClaimsOfAHiddenNodePool(t *testing.T) {
	ofPool, labelled := launched("a", "joiner.dev", "AzureNodeClass"), launched("b", "joiner.dev", "AzureNodeClass")
	ofPool.Labels[karpv1.NodePoolLabelKey], labelled.Labels[karpv1.NodePoolLabelKey] = "kaito", "kaito"
	ofPool.OwnerReferences, labelled.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodePool", Name: "kaito"}}, nil
	w := testenv.New(t, ofPool, labelled)
	w.Fake.Put(bf.Running("a"))
	w.Fake.Put(bf.Running("b"))
	c := controllerOf(w)
	expect(t, c)
	reviewWith(c, true, false)
	expect(t, c, "fake NodePoolNameReserved a[] billed=false $2")
}

func TestWhatOtherControllersFindIsListedOnce(t *testing.T) {
	c := controllerOf(testenv.New(t, launched("a", "joiner.dev", "LibvirtNodeClass")))
	c.Sources = []Source{fixedSource{{NodeClaim: "a"}, {NodeClaim: "b"}}}
	expect(t, c, "libvirt BackendSwitchedOff a[] billed=true $2", "kaito LeftByKAITO b[] billed=false $0")
}

type fixedSource []cost.Machine

func (s fixedSource) Unserved() []cost.Unserved {
	return lo.Map(s, func(m cost.Machine, _ int) cost.Unserved {
		return cost.Unserved{Machine: m, Backend: "kaito", Reason: "LeftByKAITO"}
	})
}
