package upgradeprotection

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// scene is a do-not-disrupt pod on an on-demand node, in a cluster whose channel is on.
type scene struct {
	*testenv.World
	t       *testing.T
	pool    *karpv1.NodePool
	node    *corev1.Node
	pod     *corev1.Pod
	channel string
	unknown bool
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, pool: backendfake.Pool("pool"), node: backendfake.Node("a", corev1.ConditionTrue), channel: "node-os-upgrade-channel NodeImage"}
	s.node.Labels[karpv1.NodePoolLabelKey] = s.pool.Name
	s.pod = backendfake.Pod("job", s.node)
	s.pod.Labels, s.pod.Annotations = map[string]string{"app": "job"}, map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	s.pod.Status.StartTime = new(metav1.NewTime(backendfake.Epoch))
	s.World = testenv.New(t, s.pool, s.node, s.pod)
	return s
}

// pass runs a controller that has just started.
func (s *scene) pass() (reconcile.Result, error) {
	s.Events = nil
	return (&Controller{
		Env: s.Env, Platforms: platform.Set{s.Platform},
		Channel: func() (string, bool) { return s.channel, !s.unknown },
		Owner:   func(context.Context) ([]metav1.OwnerReference, error) { return nil, nil },
	}).Reconcile(s.t.Context(), reconcile.Request{NamespacedName: client.ObjectKey{Name: s.pod.Namespace}})
}

// protectedAfterPass reports whether the pod has its label and its budget. It must have both or neither.
func (s *scene) protectedAfterPass() bool {
	s.t.Helper()
	result, err := s.pass()
	s.Must(err)
	hasLabel, hasBudget := s.Exists(s.pod) && labelled(s.pod), s.Exists(newBudget(s.pod.Namespace))
	if hasLabel != hasBudget || hasLabel && result.RequeueAfter == 0 {
		s.t.Errorf("label: %t, budget: %t, next pass after %s", hasLabel, hasBudget, result.RequeueAfter)
	}
	return hasLabel
}

func (s *scene) edit(obj client.Object, change func()) {
	s.Exists(obj)
	change()
	s.Must(s.Client.Update(s.t.Context(), obj))
}

func (s *scene) annotate(obj client.Object, key, value string) {
	s.edit(obj, func() { obj.SetAnnotations(lo.Assign(obj.GetAnnotations(), map[string]string{key: value})) })
}

func (s *scene) addBudget(name, app string, spec policyv1.PodDisruptionBudgetSpec) *policyv1.PodDisruptionBudget {
	spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.pod.Namespace, Name: name}, Spec: spec}
	s.Must(s.Client.Create(s.t.Context(), budget))
	return budget
}

func (s *scene) said(reason, words string) bool {
	return slices.ContainsFunc(s.Events, func(e events.Event) bool { return e.Reason == reason && strings.Contains(e.Message, words) })
}

func atMost(unavailable int32) policyv1.PodDisruptionBudgetSpec {
	return policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(unavailable))}
}

// Each change is made once before the first pass, and once to a pod that is protected already.
func TestWhichPodsAreProtected(t *testing.T) {
	const disrupt, optOut, yes, no = karpv1.DoNotDisruptAnnotationKey, v1alpha1.AnnotationUpgradeProtection, "ProtectedFromUpgrades", reasonUnprotected
	for name, tc := range map[string]struct {
		change        func(*scene)
		reason, words string
	}{
		"by default":           {func(*scene) {}, yes, optOut + "=false"},
		"a duration that runs": {func(s *scene) { s.annotate(s.pod, disrupt, "1h") }, yes, "NodeImage"},
		"a node of no pool":    {func(s *scene) { s.Must(s.Client.Delete(s.t.Context(), s.pool)) }, yes, ""},
		"a lenient budget":     {func(s *scene) { s.addBudget("theirs", "job", atMost(1)) }, yes, "theirs covers the pod too"},
		"another pod's budget": {func(s *scene) { s.addBudget("theirs", "other", atMost(0)) }, yes, ""},
		"a strict budget that gives up unready pods": {func(s *scene) {
			spec := atMost(0)
			spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
			s.addBudget("theirs", "job", spec)
		}, yes, ""},
		"a spot node": {func(s *scene) {
			s.edit(s.node, func() { s.node.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot })
		}, no, "spot node without a drain"},

		"a strict budget":       {change: func(s *scene) { s.addBudget("theirs", "job", atMost(0)) }},
		"no channel":            {change: func(s *scene) { s.channel = "" }},
		"no annotation":         {change: func(s *scene) { s.edit(s.pod, func() { s.pod.Annotations = nil }) }},
		"the annotation is off": {change: func(s *scene) { s.annotate(s.pod, disrupt, "false") }},
		"a duration that ended": {change: func(s *scene) { s.annotate(s.pod, disrupt, "1h"); s.Time.Step(time.Hour) }},
		"the pod opts out":      {change: func(s *scene) { s.annotate(s.pod, optOut, "false") }},
		"the node opts out":     {change: func(s *scene) { s.annotate(s.node, optOut, "false") }},
		"the pool opts out":     {change: func(s *scene) { s.annotate(s.pool, optOut, "false") }},
		"someone else's node":   {change: func(s *scene) { s.edit(s.node, func() { s.node.Labels = nil }) }},
		"the pod is gone":       {change: func(s *scene) { s.Must(s.Client.Delete(s.t.Context(), s.pod)) }},
		"a DaemonSet's pod": {change: func(s *scene) {
			s.edit(s.pod, func() { s.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet"}} })
		}},
		"the pod has ended": {change: func(s *scene) {
			s.pod.Status.Phase = corev1.PodSucceeded
			s.Must(s.Client.Status().Update(s.t.Context(), s.pod))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, protectedBefore := range []bool{false, true} {
				s := newScene(t)
				if protectedBefore && !s.protectedAfterPass() {
					t.Fatal("the pod is not protected to begin with")
				}
				s.Exists(s.pod)
				tc.change(s)
				if got := s.protectedAfterPass(); got != (tc.reason == yes) || s.pod.Labels["app"] != "job" {
					t.Errorf("protected before: %t, now: %t, with the labels %v", protectedBefore, got, s.pod.Labels)
				}
				if tc.reason == "" && len(s.Events) > 0 || tc.reason != "" && !s.said(tc.reason, tc.words) {
					t.Errorf("got the events %v, want %s with %q", s.Events, tc.reason, tc.words)
				}
			}
		})
	}
}

func TestAnUnreadClusterChangesNothingButForThePodsOwnSake(t *testing.T) {
	s := newScene(t)
	var got []bool
	for _, channel := range []string{"unknown", s.channel, "unknown"} {
		if s.channel, s.unknown = channel, channel == "unknown"; s.unknown {
			s.channel = ""
		}
		got = append(got, s.protectedAfterPass())
	}
	s.edit(s.pod, func() { s.pod.Annotations = nil })
	if diff := cmp.Diff([]bool{false, true, true, false}, append(got, s.protectedAfterPass())); diff != "" {
		t.Error(diff)
	}
}

func TestTheBudgetStaysForTheLastPodAndIsMended(t *testing.T) {
	s := newScene(t)
	other := backendfake.Pod("other", s.node)
	other.Annotations = s.pod.Annotations
	s.Must(s.Client.Create(t.Context(), other))
	s.protectedAfterPass()

	budget := newBudget(s.pod.Namespace)
	s.edit(budget, func() { budget.Spec.MinAvailable = new(intstr.FromInt32(0)) })
	s.edit(other, func() { other.Annotations = nil })
	if !s.protectedAfterPass() || !s.Exists(other) || labelled(other) {
		t.Errorf("the labels are %v and %v", s.pod.Labels, other.Labels)
	}
	if s.Exists(budget); budget.Spec.MinAvailable.IntValue() != moreThanAll {
		t.Errorf("minAvailable is %s", budget.Spec.MinAvailable)
	}
}

func TestAUsersBudgetOfTheSameNameIsNotTouched(t *testing.T) {
	s := newScene(t)
	theirs := s.addBudget(v1alpha1.UpgradeBudgetName, "other", atMost(1))
	if _, err := s.pass(); err == nil || !s.said(reasonUnprotected, "give it another name") {
		t.Errorf("got %v and the events %v", err, s.Events)
	}
	s.channel = ""
	if _, err := s.pass(); err != nil || !s.Exists(theirs) || theirs.Spec.MaxUnavailable == nil {
		t.Errorf("got %v and the budget %v", err, theirs.Spec)
	}
}

func TestARefusedLabelIsReportedOnThePod(t *testing.T) {
	s := newScene(t)
	s.Client = interceptor.NewClient(s.Client.(client.WithWatch), interceptor.Funcs{
		Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
			return errors.New("a webhook denies it")
		},
	})
	if _, err := s.pass(); err == nil || len(s.Events) != 1 || !s.said(reasonUnprotected, "a webhook denies it") {
		t.Errorf("got %v and the events %v", err, s.Events)
	}
}
