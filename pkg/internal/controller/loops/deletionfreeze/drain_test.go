package deletionfreeze

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/safeguards"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/crds"
)

// deletion is a claim that was deleted an hour after it registered, with its pool, its Node and two pods.
type deletion struct {
	pool             *karpv1.NodePool
	claim            *karpv1.NodeClaim
	node             *corev1.Node
	evicted, deleted *corev1.Pod
	// others are the objects that exist besides the claim, the Node and the pods.
	others []client.Object
}

func markDeleted(obj client.Object) {
	obj.SetDeletionTimestamp(new(metav1.NewTime(backendfake.Epoch.Add(time.Hour))))
	obj.SetFinalizers([]string{karpv1.TerminationFinalizer})
}

func (d *deletion) set(conditionType string, at time.Duration) {
	d.claim.StatusConditions().SetTrue(conditionType)
	for i := range d.claim.Status.Conditions {
		if c := &d.claim.Status.Conditions[i]; c.Type == conditionType {
			c.LastTransitionTime = metav1.NewTime(backendfake.Epoch.Add(at))
		}
	}
}

func withoutPool(d *deletion) { d.others = nil }

func draining(d *deletion) {
	d.claim.StatusConditions().SetUnknownWithReason(karpv1.ConditionTypeDrained, "Draining", "")
}

func drifted(d *deletion) { d.set(karpv1.ConditionTypeDisruptionReason, time.Hour) }

func newDeletion(t *testing.T, changes ...func(*deletion)) (*deletion, *testenv.World) {
	t.Helper()
	d := &deletion{pool: backendfake.Pool("pool"), node: backendfake.Node("a", corev1.ConditionTrue)}
	d.claim, d.others = backendfake.ClaimOf(d.pool, "a"), []client.Object{d.pool}
	d.evicted, d.deleted = backendfake.Pod("evicted", d.node), backendfake.Pod("deleted", d.node)
	d.claim.Status.ProviderID, d.node.Finalizers = d.node.Spec.ProviderID, []string{karpv1.TerminationFinalizer}
	d.set(karpv1.ConditionTypeRegistered, 0)
	markDeleted(d.claim)
	for _, change := range changes {
		change(d)
	}
	w := testenv.New(t, append(d.others, d.claim, d.node, d.evicted, d.deleted)...)
	w.Fake.Put(backendfake.Running("a"))
	w.Pass(time.Hour)
	return d, w
}

// drain tries each step of core's drain, and returns those that took effect.
func (d *deletion) drain(t *testing.T, w *testenv.World) (steps []string) {
	t.Helper()
	ctx, core := t.Context(), safeguards.Guard(w.Client, w.Clock, platform.Set{w.Platform})
	did := func(step string, err error, happened bool) {
		if happened != (err == nil) {
			t.Errorf("the step %q answered %v, and took effect: %t", step, err, happened)
		}
		if happened {
			steps = append(steps, step)
		}
	}
	err := core.Delete(ctx, d.node)
	did("delete the Node", err, w.Exists(d.node) && d.node.DeletionTimestamp != nil)
	// In a foreground deletion, Kubernetes itself deletes the Node.
	w.Must(errors.Join(w.Client.Delete(ctx, d.node), w.Client.Get(ctx, client.ObjectKeyFromObject(d.node), d.node)))
	err = terminator.NewTerminator(w.Clock, core, nil, w).Taint(ctx, d.node.DeepCopy(), karpv1.DisruptedNoScheduleTaint)
	did("taint", err, w.Exists(d.node) && len(d.node.Spec.Taints) > 0)
	err = core.SubResource("eviction").Create(ctx, d.evicted, &policyv1.Eviction{})
	did("evict", err, !w.Exists(d.evicted))
	err = core.Delete(ctx, d.deleted)
	did("delete a pod", err, !w.Exists(d.deleted))
	return steps
}

func TestAHoldStopsDrains(t *testing.T) {
	type changes = []func(*deletion)
	for name, tc := range map[string]struct {
		changes changes
		waits   bool
	}{
		"the user deleted the claim":          {},
		"the user deleted a claim of no pool": {changes: changes{withoutPool, func(d *deletion) { d.claim.OwnerReferences = nil }}},
		"the NodePool is gone":                {changes{withoutPool}, true},
		"the NodePool is being deleted":       {changes{func(d *deletion) { markDeleted(d.pool) }}, true},
		"the NodePool was made anew":          {changes{func(d *deletion) { d.pool.UID = "new" }}, true},
		"the NodePool went before the hold":   {changes{withoutPool, draining}, true},
		"the claims' CRD is being deleted": {changes{func(d *deletion) {
			crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: crds.NodeClaims}}
			markDeleted(crd)
			d.others = append(d.others, crd)
		}}, true},
		"core deleted it as drifted":     {changes{drifted}, true},
		"core's drain had begun":         {changes: changes{drifted, draining}},
		"it had expired":                 {changes{func(d *deletion) { d.claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration("1h") }}, true},
		"its Node joined after its time": {changes{func(d *deletion) { d.set(karpv1.ConditionTypeRegistered, time.Hour) }}, true},
	} {
		for hold, set := range map[string]func(*testenv.World, string){
			"the user's":     func(w *testenv.World, why string) { w.UserFreeze = why },
			"the platform's": func(w *testenv.World, why string) { w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = why }) },
		} {
			t.Run(name+"/"+hold, func(t *testing.T) {
				d, w := newDeletion(t, tc.changes...)
				set(w, "of an incident")
				w.Pass(time.Minute)
				if tc.waits {
					if steps := d.drain(t, w); len(steps) > 0 {
						t.Fatalf("core could %q", steps)
					}
					vetoedAfter(t, w, 0, d.node)
					if !slices.ContainsFunc(w.Events, func(e events.Event) bool { return e.Reason == "DrainHeld" }) {
						t.Errorf("no event says why the drain waits: %v", w.Events)
					}
					set(w, "")
					vetoedAfter(t, w, time.Minute, d.node)
				}
				if steps := d.drain(t, w); len(steps) != 4 {
					t.Errorf("core could only %q", steps)
				}
			})
		}
	}
}

// noticed is a back end that has announced the eviction of every node.
type noticed struct{ *backendfake.Backend }

func (noticed) EvictionNotice(*corev1.Node) (time.Time, bool) { return time.Time{}, true }

func TestAHoldDoesNotStopTheDrainOfAnEvictedSpotNode(t *testing.T) {
	d, w := newDeletion(t, withoutPool, func(d *deletion) { d.claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot })
	w.UserFreeze, w.Backend = "of an incident", noticed{w.Fake}
	if steps := d.drain(t, w); len(steps) != 4 {
		t.Errorf("core could only %q", steps)
	}
}

func TestAHoldDoesNotUseUpTheGracePeriod(t *testing.T) {
	const grace = time.Hour
	d, w := newDeletion(t, withoutPool, func(d *deletion) {
		d.claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: grace}
		d.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey] = d.claim.DeletionTimestamp.Add(grace).Format(time.RFC3339)
	})
	w.UserFreeze = "of an incident"
	vetoedAfter(t, w, 0, d.node)
	w.UserFreeze = ""
	if !vetoedAfter(t, w, 3*grace, d.node) || len(d.drain(t, w)) > 0 {
		t.Error("the drain could begin before core had read the new deadline")
	}
	if vetoedAfter(t, w, w.Resync, d.node) || !w.Exists(d.claim) {
		t.Fatal("the node is still held")
	}
	deadline, err := time.Parse(time.RFC3339, d.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey])
	if left := deadline.Sub(w.Time.Now()); err != nil || left < grace || left > grace+time.Minute {
		t.Errorf("the pods have %s left (%v), want %s", left, err, grace)
	}
}

func TestANodeThatIsNotReadyAtTheEndOfAHoldKeepsItsGracePeriod(t *testing.T) {
	const grace = time.Hour
	for name, tc := range map[string]struct{ returns, underRepair, restarts bool }{
		"it returns":                           {returns: true, restarts: true},
		"it stays away":                        {restarts: true},
		"it stays away, and is being repaired": {underRepair: true},
	} {
		t.Run(name, func(t *testing.T) {
			d, w := newDeletion(t, withoutPool, func(d *deletion) {
				d.claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: grace}
				d.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey] = d.claim.DeletionTimestamp.Add(grace).Format(time.RFC3339)
				if tc.underRepair {
					d.claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonUnhealthy), "")
				}
			})
			setReady := func(status corev1.ConditionStatus) {
				d.node.Status.Conditions[0].Status = status
				w.Must(w.Client.Status().Update(t.Context(), d.node))
			}
			w.UserFreeze = "of an incident"
			vetoedAfter(t, w, 0, d.node)
			vetoedAfter(t, w, 2*grace, d.node)
			setReady(corev1.ConditionUnknown)
			w.UserFreeze = ""
			vetoedAfter(t, w, w.Resync, d.node)
			if steps := d.drain(t, w); len(steps) > 0 {
				t.Fatalf("with the deadline in the past, core could %q", steps)
			}
			if tc.returns {
				setReady(corev1.ConditionTrue)
			}
			vetoedAfter(t, w, lo.Ternary(tc.returns, w.Resync, recovery), d.node)
			if vetoedAfter(t, w, w.Resync, d.node) || !w.Exists(d.claim) {
				t.Fatal("the node is still held")
			}
			deadline, err := time.Parse(time.RFC3339, d.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey])
			if left := deadline.Sub(w.Time.Now()); err != nil || (left >= grace) != tc.restarts {
				t.Errorf("the pods have %s left (%v)", left, err)
			}
		})
	}
}

func TestNoRebootBeginsDuringAHold(t *testing.T) {
	for _, hold := range []string{"", "of an incident"} {
		claim := backendfake.Claim("a")
		w := testenv.New(t, claim)
		w.UserFreeze = hold
		before := claim.DeepCopy()
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeRebooting, karpv1.RebootReasonRequested, "")
		ctx := injection.WithControllerName(t.Context(), new(disruption.Controller).Name())
		err := safeguards.Guard(w.Client, w.Clock, platform.Set{w.Platform}).Status().Patch(ctx, claim, client.MergeFrom(before))
		if begun := w.Exists(before) && before.StatusConditions().IsTrue(karpv1.ConditionTypeRebooting); begun != (hold == "") || begun != (err == nil) {
			t.Errorf("with the hold %q, the reboot has begun: %t, %v", hold, begun, err)
		}
	}
}
