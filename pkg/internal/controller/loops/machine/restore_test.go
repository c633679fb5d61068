package machine

import (
	"context"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/drift"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/provider"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

var startupTaint = corev1.Taint{Key: "example.com/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}

// create does to a new claim what the API server and core do.
func create(t *testing.T, w *testenv.World, claim *karpv1.NodeClaim) {
	t.Helper()
	status := claim.Status
	claim.ResourceVersion, claim.CreationTimestamp, claim.Finalizers = "", metav1.NewTime(w.Time.Now()), []string{karpv1.TerminationFinalizer}
	w.Must(w.Client.Create(t.Context(), claim))
	if status.ProviderID == "" {
		created, err := provider.New(w.Client, w, platform.Set{w.Platform}, nil).Create(t.Context(), claim.DeepCopy())
		w.Must(err)
		w.Exists(claim)
		claim.Labels, claim.Annotations = lo.Assign(created.Labels, claim.Labels), lo.Assign(claim.Annotations, created.Annotations)
		w.Must(w.Client.Update(t.Context(), claim))
		status = created.Status
	}
	claim.Status = status
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
	w.Must(w.Client.Status().Update(t.Context(), claim))
}

// backedUp returns a world with a machine that has run for a day, its Node, and its claim as a backup has it. Neither object exists.
func backedUp(t *testing.T) (*testenv.World, *karpv1.NodeClaim, *corev1.Node) {
	w, m, claim := testenv.New(t), backendfake.Running("a"), backendfake.Claim("a")
	m.Build.ClassHash = drift.FieldsOf(w.Fake, backendfake.Class()).Hash()
	w.Fake.Put(m)
	w.Pass(0)
	w.Pass(24 * time.Hour)
	node := backendfake.Node("a", corev1.ConditionTrue)
	node.Labels[karpv1.NodeRegisteredLabelKey] = "true"
	nodes.Cordon(node, "its NodeClaim is gone")
	w.Launcher.Describe(backendfake.Class(), claim, m)
	claim.UID, claim.Spec.StartupTaints, claim.Status.ProviderID = "new", []corev1.Taint{startupTaint}, node.Spec.ProviderID
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	return w, claim, node
}

func settle(t *testing.T, w *testenv.World, claim *karpv1.NodeClaim) {
	t.Helper()
	for range 3 {
		w.Pass(w.Resync)
		reconcileOnce(t, w, claim)
	}
}

func TestARestoredClaimTakesItsMachineBack(t *testing.T) {
	// Each bit is one way in which a restore may go.
	for bits := range 32 {
		withStatus, nodeFirst, restarted, classLate, restoredBefore := bits&1 > 0, bits&2 > 0, bits&4 > 0, bits&8 > 0, bits&16 > 0
		w, claim, node := backedUp(t)
		if !withStatus {
			claim.Status = karpv1.NodeClaimStatus{}
		}
		if restoredBefore {
			claim.Annotations[v1alpha1.AnnotationAdoptedFrom] = "second/a"
		}
		if nodeFirst {
			w.Must(w.Client.Create(t.Context(), node))
		}
		if restarted {
			w.Restart()
		}
		if classLate {
			w.Must(w.Client.Delete(t.Context(), backendfake.Class()))
		}
		create(t, w, claim)
		if settle(t, w, claim); !nodeFirst {
			w.Must(w.Client.Create(t.Context(), node))
		}
		if classLate {
			w.Must(w.Client.Create(t.Context(), backendfake.Class()))
		}
		settle(t, w, claim)
		w.Exists(node)
		if w.Fake.Calls(backendfake.Launch) > 0 || backend.OwnerOf(claim).UID != "a" || claim.Status.ProviderID != node.Spec.ProviderID ||
			backend.LaunchFailure(claim) != nil || claim.Status.Allocatable.Cpu().IsZero() || launch.Estimated(claim) {
			t.Errorf("%05b: %d launches, the ID %s and the annotations %v", bits, w.Fake.Calls(backendfake.Launch), claim.Status.ProviderID, claim.Annotations)
		}
		// With its status the claim is not registered again, and garbage collection lifts the cordon.
		if !withStatus && (node.Spec.Unschedulable || len(node.Spec.Taints) > 0 || node.Labels[karpv1.NodeDoNotSyncTaintsLabelKey] != "true") {
			t.Errorf("%05b: the node has %+v and the labels %v", bits, node.Spec, node.Labels)
		}
	}
}

func TestAClaimThatReusesANameTakesOnlyAMachineThatSuitsIt(t *testing.T) {
	require := func(key string, values ...string) func(*testenv.World, *karpv1.NodeClaim) {
		return func(_ *testenv.World, c *karpv1.NodeClaim) {
			c.Spec.Requirements = []backendfake.Requirement{backendfake.Require(key, corev1.NodeSelectorOpIn, values...)}
		}
	}
	for name, tc := range map[string]struct {
		change func(*testenv.World, *karpv1.NodeClaim)
		takes  bool
	}{
		"the same manifest": {require(corev1.LabelInstanceTypeStable, "small", "large"), true},
		"another size":      {require(corev1.LabelInstanceTypeStable, "large"), false},
		"another zone":      {require(corev1.LabelTopologyZone, "west-2"), false},
		"a GPU":             {require(v1alpha1.LabelInstanceGPUName, "t4"), false},
		"more CPUs": {func(_ *testenv.World, c *karpv1.NodeClaim) {
			c.Spec.Resources.Requests = backendfake.Resources("cpu", "6")
		}, false},
		"a taint": {func(_ *testenv.World, c *karpv1.NodeClaim) { c.Spec.Taints = []corev1.Taint{startupTaint} }, false},
		"other settings": {func(w *testenv.World, _ *karpv1.NodeClaim) {
			class := backendfake.Class()
			w.Exists(class)
			class.Spec.MaxPods = new(int32(50))
			w.Must(w.Client.Update(t.Context(), class))
		}, false},
	} {
		w, _, node := backedUp(t)
		w.Must(w.Client.Create(t.Context(), node))
		claim := backendfake.Claim("a")
		claim.UID = "new"
		tc.change(w, claim)
		create(t, w, claim)
		settle(t, w, claim)
		if took, launches := claim.Status.ProviderID == node.Spec.ProviderID, w.Fake.Calls(backendfake.Launch); took != tc.takes || launches != lo.Ternary(took, 0, 1) {
			t.Errorf("%s: took the machine: %t, after %d launches", name, took, launches)
		}
	}
}

func TestACopyOfAClaimGetsAMachineOfItsOwn(t *testing.T) {
	for bits := range 4 {
		withStatus, originalLives := bits&1 > 0, bits&2 > 0
		w, original, node := backedUp(t)
		w.Must(w.Client.Create(t.Context(), node))
		backend.Record(original, v1alpha1.AnnotationAdoptedFrom, "a")
		copied := original.DeepCopy()
		if copied.Name, copied.UID = "copy", "copy"; !withStatus {
			copied.Status = karpv1.NodeClaimStatus{}
		}
		if originalLives {
			create(t, w, original)
		}
		create(t, w, copied)
		settle(t, w, copied)
		if _, launched := w.Fake.Machine("m-copy"); !launched || copied.Status.ProviderID != "joiner://fake/m-copy" {
			t.Errorf("%02b: launched: %t, with the ID %s", bits, launched, copied.Status.ProviderID)
		}
	}
}

// byName is a back end whose machines have their claim's name, as KAITO's do.
type byName struct{ *backendfake.Backend }

func (byName) LaunchID(claim backend.Owner) backend.MachineID {
	return backend.MachineID("m-" + claim.Name)
}

func TestAMachineWithTheClaimsNameIsLeftAloneIfItDoesNotSuit(t *testing.T) {
	w, _, node := backedUp(t)
	w.Must(w.Client.Create(t.Context(), node))
	w.Platform = platform.New(byName{w.Fake}, w.Time,
		inventory.Options{Poll: w.Resync, IdlePoll: time.Minute, MaxBackoff: time.Minute, UserFreeze: func(context.Context) string { return "" }}, offerings.Options{})
	w.Pass(0)
	claim := backendfake.Claim("a", backendfake.Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, "large"))
	claim.UID = "new"
	create(t, w, claim)
	settle(t, w, claim)
	w.Must(provider.New(w.Client, w, platform.Set{w.Platform}, nil).Delete(t.Context(), claim))
	if cause := lo.FromPtr(backend.LaunchFailure(claim)); cause.Reason != "NameTaken" || w.Fake.Calls(backendfake.Delete) > 0 {
		t.Errorf("the cause is %+v, after %d deletes", cause, w.Fake.Calls(backendfake.Delete))
	}
}

func TestAClaimRestoredLongBeforeTheStartOutlivesCoresTimeout(t *testing.T) {
	claim := backendfake.Claim("a")
	claim.CreationTimestamp.Time = time.Now().Add(-time.Hour)
	w := testenv.New(t, claim)
	w.Must(BindJoined(t.Context(), w.Client, w.Platform))
	w.Exists(claim)
	if waited := time.Since(claim.StatusConditions().Get(karpv1.ConditionTypeRegistered).LastTransitionTime.Time); waited > 15*time.Minute {
		t.Errorf("core counts %s, and deletes the claim before the platform is listed", waited)
	}
}
