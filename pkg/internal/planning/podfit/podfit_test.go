package podfit_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/podfit"
)

// world has a pod that asks for a GPU, and the pools "a" and "b", of which core prefers "a".
type world struct {
	*testenv.World
	t       *testing.T
	pod     *corev1.Pod
	a, b    podfit.Pool
	daemons []appsv1.DaemonSet
}

func newWorld(t *testing.T) *world {
	w := &world{World: testenv.New(t), t: t, pod: bf.Pod("train", &corev1.Node{})}
	w.pod.Spec.Containers = asking("cpu", "1", "nvidia.com/gpu", "1")
	class := offerings.Class{Types: w.Types, Object: bf.Class()}
	w.a, w.b = podfit.Pool{NodePool: bf.Pool("a"), Class: class}, podfit.Pool{NodePool: bf.Pool("b"), Class: class}
	w.a.Spec.Weight = new(int32(1))
	return w
}

func asking(requests ...string) []corev1.Container {
	return []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: bf.Resources(requests...)}}}
}

func (w *world) demand() podfit.Demand {
	return lo.Must(podfit.NewDemand(w.t.Context(), w.Client, w.pod, podfit.NewDaemons(w.daemons)))
}

func (w *world) soldOut(zone string, d time.Duration) {
	_ = w.Types.Avoid(&backend.CapacityError{Cause: backend.Cause{Reason: "SoldOut", Detail: "none in " + zone}, Scope: backend.Scope{Zone: zone}, For: d})
}

func (w *world) claimGPU() {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "gpu"}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu.nvidia.com"}}}
	w.Must(w.Client.Create(w.t.Context(), claim))
	w.pod.Spec.Containers, w.pod.Spec.ResourceClaims = nil, []corev1.PodResourceClaim{{ResourceClaimName: &claim.Name}}
}

func TestExplain(t *testing.T) {
	taint := func(p podfit.Pool) {
		p.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	}
	selects := func(key, value string) func(*world) {
		return func(w *world) { w.pod.Spec.NodeSelector = map[string]string{key: value} }
	}
	daemon := func(containers []corev1.Container) appsv1.DaemonSet {
		return appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: containers}}}}
	}
	for name, tc := range map[string]struct {
		change func(*world)
		// want has each pool with its reasons, and the first pool's text ends with end.
		want, end string
	}{
		"the preferred pool is the only answer": {func(*world) {}, "a[]", ""},
		"so is the only pool that can launch":   {func(w *world) { taint(w.a) }, "b[]", ""},
		"the nearer pool comes first": {func(w *world) { taint(w.a); w.Fake.SetQuota("N", 8, 10) },
			"b[QuotaExceeded] a[TaintNotTolerated]", "and a gpu needs 4; ask for more"},
		"a pool that the pod names": {func(w *world) { taint(w.b); selects(karpv1.NodePoolLabelKey, "b")(w) }, "b[TaintNotTolerated]", "effect: NoSchedule}"},
		"a name of no pool":         {selects(karpv1.NodePoolLabelKey, "c"), "a[RequirementMismatch] b[RequirementMismatch]", "create that NodePool"},
		"pools that launch nothing": {func(w *world) { w.a.Spec.Replicas, w.b.ClassErr = new(int64(1)), offerings.ErrNotServed },
			"a[StaticNodePool] b[NodePoolNotReady]", "raise spec.replicas"},
		"unknown sizes come before a pool that is not ready": {func(w *world) {
			w.a.NotReady, w.b.ClassErr = &podfit.Cause{Cause: backend.Cause{Reason: "Broken"}}, errors.New("no right")
		}, "b[SizesUnknown] a[Broken]", "in its events"},
		"the zone that opens first": {func(w *world) { w.soldOut("west-1", time.Hour); w.soldOut("west-2", time.Minute) },
			"a[SoldOut] b[SoldOut]", "none in west-2; next try after 2030-01-01T00:01:00Z"},
		"a limit and a quota at once": {func(w *world) {
			w.a.Spec.Limits, w.a.Status.Resources = karpv1.Limits(bf.Resources("cpu", "10")), bf.Resources("cpu", "8")
			w.Fake.SetQuota("N", 8, 8)
		}, "b[QuotaExceeded] a[NodePoolLimit QuotaExceeded]", ""},
		"the controller's count of machines beats the pool's status": {func(w *world) {
			taint(w.b)
			w.a.Spec.Limits = karpv1.Limits(bf.Resources("cpu", "5"))
			claim := bf.ClaimOf(w.a.NodePool, "a-1")
			w.Must(errors.Join(w.Client.Create(w.t.Context(), w.a.NodePool), w.Client.Create(w.t.Context(), claim)))
			w.Fake.Put(bf.Running(claim.Name))
			w.Pass(0)
			w.EnforceLimits(w.t.Context(), w.Client)
		}, "a[NodePoolLimit] b[TaintNotTolerated]", "with 2 in use, and a gpu would add 4; raise cpu in the NodePool's spec.limits to at least 6"},
		"no room beside a DaemonSet": {func(w *world) { w.daemons = append(w.daemons, daemon(asking("cpu", "3"))) }, "a[TooLarge] b[TooLarge]", "which take 3 of cpu"},
		"a larger size has room beside it": {func(w *world) {
			w.daemons, w.pod.Spec.Containers = append(w.daemons, daemon(asking("cpu", "3"))), asking("cpu", "1")
		}, "a[]", ""},
		"a DaemonSet's host port": {func(w *world) {
			w.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
			w.daemons = append(w.daemons, daemon([]corev1.Container{{Ports: w.pod.Spec.Containers[0].Ports}}))
		}, "a[HostPortTaken] b[HostPortTaken]", ""},
		"a ResourceClaim, and no size for it": {(*world).claimGPU, "a[NoMatchingSize] b[NoMatchingSize]", "gpu.dra: true"},
		"a ResourceClaim is not what is wrong": {func(w *world) {
			w.claimGPU()
			w.Fake.EditCatalog(func(in *backend.Inspection) { in.Sizes[2].GPU.Plugin = v1alpha1.GPUPluginDRA })
			selects(v1alpha1.LabelInstanceGPUName, "h100")(w)
		}, "a[NoMatchingSize] b[NoMatchingSize]", "the values are t4"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			tc.change(w)
			answers := podfit.Explain(w.demand(), []podfit.Pool{w.b, w.a})
			got := strings.Join(lo.Map(answers, func(a podfit.Answer, _ int) string {
				return fmt.Sprintf("%s%v", a.Pool.Name, lo.Map(a.Causes, func(c podfit.Cause, _ int) string { return c.Reason }))
			}), " ")
			if got != tc.want || !strings.HasSuffix(answers[0].String(), tc.end) {
				t.Errorf("got %s, want %s; want %q at the end of %q", got, tc.want, tc.end, answers[0])
			}
		})
	}
}

func TestPodsShareAKeyOnlyIfTheyAskForTheSame(t *testing.T) {
	w := newWorld(t)
	seen := map[string]bool{}
	for name, change := range map[string]func(){
		"requests":    func() { w.pod.Spec.Containers[0].Resources.Requests = bf.Resources("cpu", "2") },
		"selector":    func() { w.pod.Spec.NodeSelector = map[string]string{"team": "ml"} },
		"tolerations": func() { w.pod.Spec.Tolerations = []corev1.Toleration{{Key: "team"}} },
		"host ports":  func() { w.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} },
	} {
		seen[w.demand().Key()] = true
		w.pod.Name += "-next"
		if !seen[w.demand().Key()] {
			t.Error("another name gave another key")
		}
		if change(); seen[w.demand().Key()] {
			t.Errorf("other %s gave the same key", name)
		}
	}
}
