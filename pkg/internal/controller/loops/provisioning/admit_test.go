package provisioning_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

func limited(limits ...string) *karpv1.NodePool {
	pool := plannertest.Pool("gpu", backendfake.Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, "g1"))
	pool.Spec.Limits = karpv1.Limits(backendfake.Resources(limits...))
	return pool
}

func TestOnlyClaimsThatCanLaunchAreMade(t *testing.T) {
	for name, tc := range map[string]struct {
		limits []string
		quota  int64
	}{
		"nodes": {[]string{"nodes", "3"}, 1000},
		"GPUs":  {[]string{"nvidia.com/gpu", "3"}, 1000},
		"CPUs":  {[]string{"cpu", "15", "nodes", "5"}, 1000},
		"quota": {nil, 15},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoopWith(t, limited(tc.limits...))
			l.Fake.SetQuota("N", 0, tc.quota)
			l.Submit(8, 1, 2)
			l.wantBuys(3, "for eight pods")
		})
	}
}

func TestScarceRoomGoesToTheHigherPriority(t *testing.T) {
	l := newLoopWith(t, limited("nodes", "1"))
	l.Submit(3, 1, 3)
	l.Submit(1, 1, 2, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(10)) })
	if cpu := l.wantBuys(1, "for four pods")[0].Spec.Resources.Requests["cpu"]; cpu.Value() != 2 {
		t.Errorf("the claim is for a pod of %s CPUs, want the urgent one of 2", &cpu)
	}
}

func TestAMachineCountsUntilItIsGone(t *testing.T) {
	l := newLoopWith(t, limited("nodes", "1"))
	l.Submit(1, 1, 2)
	claim := l.wantBuys(1, "at first")[0]
	l.startDeleting(claim)
	l.wantBuys(0, "while the node drains")
	claim.Finalizers = nil
	l.Must(l.Client.Update(l.Ctx, claim))
	l.Planner.Cluster.DeleteNodeClaim(claim.Name)
	l.wantBuys(0, "while the machine runs on without its claim")
	l.Fake.Remove(l.MachineID(claim))
	l.Pass(2 * time.Minute)
	l.wantBuys(1, "once it has gone")
}

// Replacements, static pools and users make claims that no round of Joiner's has admitted.
func TestLaunchesAtOnceNeverPassALimit(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		nodes, cpus := 1+r.IntN(6), 4+r.IntN(40)
		pool := plannertest.Pool("gpu")
		pool.Spec.Limits = karpv1.Limits(backendfake.Resources("nodes", fmt.Sprint(nodes), "cpu", fmt.Sprint(cpus)))
		l := newLoopWith(t, pool)
		cpusOf := map[string]int{"c2": 2, "g1": 4, "c8": 8}
		var wg sync.WaitGroup
		for i := range 12 {
			claim := backendfake.ClaimOf(pool, fmt.Sprint("own", i))
			claim.Spec.Requirements = []backendfake.Requirement{backendfake.Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, []string{"c2", "g1", "c8"}[r.IntN(3)])}
			l.Must(l.Client.Create(l.Ctx, claim))
			wg.Go(func() {
				_, err := l.Launcher.Launch(l.Ctx, backendfake.Class(), claim)
				if cause, ok := errors.AsType[*backend.Cause](err); err != nil && (!ok || cause.Reason != offerings.ReasonNodePoolLimit) {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		machines, err := l.Inventory.Machines()
		l.Must(err)
		used := lo.SumBy(machines, func(m backend.Machine) int { return cpusOf[m.Size] })
		if len(machines) > nodes || used > cpus || len(machines) < nodes && used+8 <= cpus {
			t.Errorf("seed %d: %d machines with %d CPUs, under limits of %d and %d", seed, len(machines), used, nodes, cpus)
		}
	}
}

// paced is a back end whose launches have a rate limit.
type paced struct{ *backendfake.Backend }

func (paced) MaxLaunches() int       { return 1 }
func (paced) ListGap() time.Duration { return 0 }

func TestClaimsAreMadeOnlyAsFastAsTheyLaunch(t *testing.T) {
	l := newLoopWith(t, limited())
	l.Platform = platform.New(paced{l.Fake}, l.Time, inventory.Options{Poll: time.Second, IdlePoll: time.Minute, MaxBackoff: time.Minute,
		UserFreeze: func(context.Context) string { return "" }}, offerings.Options{})
	l.Pass(time.Second)
	l.restart()
	l.Submit(230, 1, 2)
	l.wantBuys(200, "for a burst")
	if got := len(l.events("LaunchQueued")); got != 30 {
		t.Errorf("%d pods heard why they wait, want 30", got)
	}
	l.wantBuys(30, "once those have launched")
}

func (paced) ReadDeletionFreeze(context.Context) (string, error) { return "", nil }

func mounts(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
}

func TestAPodThatNoNewNodeCouldServeBuysNone(t *testing.T) {
	bound := func(l *loop, mode corev1.PersistentVolumeAccessMode, affinity *corev1.VolumeNodeAffinity) {
		l.Must(l.Client.Create(l.Ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/disk"}}, NodeAffinity: affinity,
		}}))
		l.Must(l.Client.Create(l.Ctx, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "disk", AccessModes: []corev1.PersistentVolumeAccessMode{mode}},
		}))
	}
	for name, tc := range map[string]struct {
		submit func(*loop)
		want   int
	}{
		"a label that these nodes lack": {func(l *loop) {
			l.Submit(1, 1, 2, func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyRegion: "eastus"} })
		}, 0},
		"a volume on a node that is gone": {func(l *loop) {
			bound(l, corev1.ReadWriteOnce, &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"gone"}}},
			}}}})
			l.Submit(1, 1, 2, mounts)
		}, 0},
		"a volume that another pod has to itself": {func(l *loop) {
			bound(l, corev1.ReadWriteOncePod, nil)
			l.Submit(1, 1, 2, mounts, func(pod *corev1.Pod) { pod.Spec.NodeName = "elsewhere" })
			l.Submit(1, 1, 2, mounts)
		}, 0},
		"the same volume, free": {func(l *loop) { bound(l, corev1.ReadWriteOncePod, nil); l.Submit(1, 1, 2, mounts) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoopWith(t, limited())
			tc.submit(l)
			l.Submit(1, 1, 2)
			l.wantBuys(tc.want+1, "beside a plain pod")
		})
	}
}

func TestAWellKnownLabelCanBeSetByTheNodePool(t *testing.T) {
	pool := limited()
	pool.Spec.Template.Labels = map[string]string{corev1.LabelTopologyRegion: "basement"}
	l := newLoopWith(t, pool)
	l.Submit(1, 1, 2, func(pod *corev1.Pod) { pod.Spec.NodeSelector = pool.Spec.Template.Labels })
	l.wantBuys(1, "for a pod that selects it")
}
