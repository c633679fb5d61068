package repair

import (
	"slices"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// rig runs the controller, with the default tolerations and with reboot on, over the nodes of one pool.
type rig struct {
	*testenv.World
	t       *testing.T
	c       *Controller
	opts    Options
	pool    *karpv1.NodePool
	members []*member
}

// member is an initialized node with eight GPUs, and its claim.
type member struct {
	*rig
	claim *karpv1.NodeClaim
	node  *corev1.Node
}

func newRig(t *testing.T) *rig {
	pool := backendfake.Pool("gpu")
	r := &rig{World: testenv.New(t, pool), t: t, opts: defaults, pool: pool}
	r.opts.RelapseWindow = 24 * time.Hour
	r.restart()
	r.Pass(0)
	return r
}

func (r *rig) restart() { r.c = New(r.Env, r.opts, true) }

func (r *rig) add(name string, changes ...func(*member)) *member {
	m := &member{r, backendfake.ClaimOf(r.pool, name), backendfake.Node(name, corev1.ConditionTrue)}
	m.claim.Labels[v1alpha1.LabelInstanceGPUCount], m.claim.Labels[v1alpha1.LabelInstanceGPUManufacturer] = "8", "nvidia"
	m.claim.Finalizers = []string{karpv1.TerminationFinalizer}
	m.claim.Status.ProviderID, m.node.Status.NodeInfo.BootID = m.node.Spec.ProviderID, "boot"
	m.claim.Status.Allocatable, m.node.Status.Allocatable = backendfake.Resources(nvidiaGPU, "8"), backendfake.Resources(nvidiaGPU, "8")
	m.conditions().SetTrue(karpv1.ConditionTypeRegistered)
	m.conditions().SetTrue(karpv1.ConditionTypeInitialized)
	for _, change := range changes {
		change(m)
	}
	wanted := *m.claim.Status.DeepCopy()
	r.Must(r.Client.Create(r.t.Context(), m.node))
	r.Must(r.Client.Create(r.t.Context(), m.claim))
	m.changeClaim(func() { m.claim.Status = wanted })
	r.members = append(r.members, m)
	return m
}

func ofKAITO(m *member) {
	m.claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "kaito.sh", Kind: "KaitoNodeClass", Name: "default"}
	m.claim.Labels[karpv1.NodePoolLabelKey], m.claim.OwnerReferences = "kaito", nil
}

func withJob(m *member) {
	pod := backendfake.Pod("train-"+m.claim.Name, m.node)
	pod.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	m.Must(m.Client.Create(m.t.Context(), pod))
}

// look reconciles each claim once. The errors of an API server that is down are left to the test.
func (r *rig) look() (errs []error) {
	for _, m := range r.members {
		m.read()
		if _, err := r.c.Reconcile(r.t.Context(), m.claim); err != nil {
			errs = append(errs, err)
		}
		m.read()
	}
	return errs
}

// run looks now, and then every 30 seconds for the given time.
func (r *rig) run(d time.Duration) {
	r.t.Helper()
	for end := r.Time.Now().Add(d); ; r.Pass(min(30*time.Second, end.Sub(r.Time.Now()))) {
		for _, err := range r.look() {
			r.Must(err)
		}
		if !r.Time.Now().Before(end) {
			return
		}
	}
}

func (m *member) read() {
	m.Exists(m.claim)
	m.Exists(m.node)
}

func (m *member) conditions() status.ConditionSet {
	return m.claim.StatusConditions(status.WithClock(m.Time))
}

func (m *member) changeClaim(change func()) {
	m.read()
	change()
	m.Must(m.Client.Status().Update(m.t.Context(), m.claim))
}

func (m *member) changeNode(change func()) {
	m.read()
	change()
	m.Must(m.Client.Status().Update(m.t.Context(), m.node))
}

// set reports a condition, whose transition time moves only with its status.
func (m *member) set(t corev1.NodeConditionType, s corev1.ConditionStatus, message string) {
	m.changeNode(func() {
		old := nodeutils.GetCondition(m.node, t)
		since := lo.Ternary(old.Status == s, old.LastTransitionTime, metav1.NewTime(m.Time.Now()))
		others := slices.DeleteFunc(m.node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == t })
		m.node.Status.Conditions = slices.Concat(others, []corev1.NodeCondition{{Type: t, Status: s, Message: message, LastTransitionTime: since}})
	})
}

// pulse reports a fault for one of AKS's checks.
func (m *member) pulse(t corev1.NodeConditionType, message string) {
	m.set(t, "True", message)
	m.run(time.Minute)
	m.set(t, "False", "")
	m.run(30 * time.Second)
}

// reboot does what core and the machine do for a repair by reboot.
func (m *member) reboot() {
	m.changeClaim(func() {
		m.conditions().SetTrueWithReason(karpv1.ConditionTypeRebooting, karpv1.RebootReasonRequested, "")
	})
	m.run(2 * time.Minute)
	m.changeNode(func() { m.node.Status.NodeInfo.BootID += "+" })
	m.run(30 * time.Second)
	m.changeClaim(func() { m.conditions().SetFalse(karpv1.ConditionTypeRebooting, karpv1.RebootReasonSucceeded, "") })
	m.run(30 * time.Second)
}

func (m *member) dueFault() string {
	return nodeutils.GetCondition(m.node, v1alpha1.NodeConditionNeedsRepair).Reason
}

func (m *member) expect(when, dueFault string) {
	m.t.Helper()
	if got := m.dueFault(); got != dueFault {
		m.t.Fatalf("%s, node %s has the verdict %q, want %q", when, m.claim.Name, got, dueFault)
	}
}

func (m *member) expectWait(when string, want nodes.RepairWait) {
	m.t.Helper()
	if got, _ := nodes.DeferredRepair(m.claim); got.WaitsFor != want || (got.Advice == "") != (want == "") {
		m.t.Fatalf("%s, the deferred repair of %s is %+v, want one that waits for %q", when, m.claim.Name, got, want)
	}
}

// givenUp reports whether the node's pods are about to be evicted.
func (m *member) givenUp() bool {
	return !m.claim.DeletionTimestamp.IsZero() || nodeutils.GetCondition(m.node, v1alpha1.NodeConditionNeedsRepair).Status == corev1.ConditionTrue
}
