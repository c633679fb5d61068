package planner_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
	"github.com/joiner-dev/joiner/pkg/internal/planning/planner"
)

func cheapest(claim *scheduler.NodeClaim) string {
	return slices.Clone(claim.InstanceTypeOptions).OrderByPrice(claim.Requirements)[0].Name
}

// sizes describes claims by their cheapest sizes, as in "2 g1, 1 g4".
func sizes(claims []*scheduler.NodeClaim) string {
	tally := lo.CountValuesBy(claims, cheapest)
	return strings.Join(lo.Map(slices.Sorted(maps.Keys(tally)), func(size string, _ int) string { return fmt.Sprint(tally[size], " ", size) }), ", ")
}

// expect runs the planner, and checks the sizes of the claims that it launches and defers.
func expect(t *testing.T, w *plannertest.World, launch, deferred string) planner.Plan {
	t.Helper()
	plan := w.Plan()
	if got, gotDeferred := sizes(plan.Launch), sizes(plan.Deferred); got != launch || gotDeferred != deferred {
		t.Fatalf("launches %q and defers %q, want %q and %q", got, gotDeferred, launch, deferred)
	}
	checkPods(t, w, plan)
	return plan
}

// checkPods checks that each pending pod is on exactly one claim.
func checkPods(t *testing.T, w *plannertest.World, plan planner.Plan) {
	t.Helper()
	pending, err := w.Core.GetPendingPods(w.Ctx)
	w.Must(err)
	name := func(pod *corev1.Pod, _ int) string { return pod.Name }
	planned := lo.FlatMap(slices.Concat(plan.Launch, plan.Deferred), func(c *scheduler.NodeClaim, _ int) []string { return lo.Map(c.Pods, name) })
	if !lo.ElementsMatch(planned, lo.Map(pending, name)) {
		t.Fatalf("the claims have the pods %v, of %d pending", planned, len(pending))
	}
}

func TestRandomBatchesFitAndNeverCostMore(t *testing.T) {
	splits := 0
	for seed := range uint64(25) {
		r := rand.New(rand.NewPCG(seed, 0))
		w := plannertest.New(t, plannertest.Pool("gpu"))
		for range 1 + r.IntN(4) {
			w.Submit(1+r.IntN(12), []int{0, 1, 1, 2, 4}[r.IntN(5)], 1+r.IntN(6))
		}
		plan := w.Plan()
		checkPods(t, w, plan)
		if len(plan.Launch) == 0 {
			t.Errorf("seed %d: every claim is deferred", seed)
		}
		for _, claim := range slices.Concat(plan.Launch, plan.Deferred) {
			for _, size := range claim.InstanceTypeOptions {
				if !resources.Fits(resources.RequestsForPods(claim.Pods...), size.Allocatable()) {
					t.Errorf("seed %d: %d pods do not fit on a %s", seed, len(claim.Pods), size.Name)
				}
			}
		}
		for _, split := range plan.Splits {
			if splits++; split.Price() > 0.9*split.Original.Price+1e-9 {
				t.Errorf("seed %d: %v replace %v", seed, split.Replacements, split.Original)
			}
		}
	}
	if splits < 25 {
		t.Errorf("only %d claims were split", splits)
	}
}

func TestSplitsWhatIsCheaperApart(t *testing.T) {
	for name, tc := range map[string]struct {
		// Each entry of pods has a number of pods, and the GPUs and CPUs of each.
		pods             [][3]int
		launch, deferred string
	}{
		"one-GPU pods":                      {[][3]int{{8, 1, 2}}, "8 g1", ""},
		"more than one claim":               {[][3]int{{20, 1, 2}}, "20 g1", ""},
		"one large pod":                     {[][3]int{{1, 8, 2}}, "1 g8", ""},
		"two-GPU pods":                      {[][3]int{{4, 2, 2}}, "2 g4", ""},
		"pods that can change places":       {[][3]int{{4, 1, 2}, {4, 1, 3}}, "8 g1", ""},
		"CPUs just over a size":             {[][3]int{{3, 0, 3}}, "2 c8", ""},
		"CPUs at linear prices":             {[][3]int{{4, 0, 7}}, "1 c32", ""},
		"a large pod waits for small ones":  {[][3]int{{6, 1, 2}, {1, 2, 2}}, "4 g1", "1 g4"},
		"a wide pod waits for narrow ones":  {[][3]int{{2, 1, 2}, {2, 1, 6}}, "2 g1", "2 g1-wide"},
		"a whole claim waits for the parts": {[][3]int{{8, 1, 2}, {1, 8, 4}}, "8 g1", "1 g8"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plannertest.New(t, plannertest.Pool("gpu"))
			for _, p := range tc.pods {
				w.Submit(p[0], p[1], p[2])
			}
			expect(t, w, tc.launch, tc.deferred)
		})
	}
}

func TestTheSavingMustBeClear(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(4, 1, 6)
	w.Planner.MinSavingPercent = 26
	expect(t, w, "1 g4", "")
	w.Planner.MinSavingPercent = 25
	if split := expect(t, w, "4 g1-wide", "").Splits[0]; split.Original != (planner.Machine{Size: "g4", Price: 8}) || split.Saving() != 2 {
		t.Errorf("saves %v on %v, want 2 on a g4", split.Saving(), split.Original)
	}
}

func TestOutOfTimeLaunchesTheClaimAsItIs(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(8, 1, 2)
	w.Planner.TimeLimit = 0
	if !expect(t, w, "1 g8", "").TimedOut {
		t.Error("the plan does not say that time ran out")
	}
}

func TestPlanningWritesNothing(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"), plannertest.Pool("other"))
	w.Submit(6, 1, 2)
	w.Submit(1, 2, 2)
	results, err := w.Core.Schedule(w.Ctx)
	w.Must(err)
	whole := results.NewNodeClaims[0]
	before := fmt.Sprint(whole.Annotations, whole.Requirements, whole.InstanceTypeOptions, len(whole.Pods))

	w.Planner.Client = readOnly{Reader: w.Client}
	plan, err := w.Planner.Plan(w.Ctx, results)
	w.Must(err)
	if after := fmt.Sprint(whole.Annotations, whole.Requirements, whole.InstanceTypeOptions, len(whole.Pods)); after != before || len(plan.Splits) != 1 || len(w.Events) > 0 {
		t.Errorf("%d splits and %d events; core's claim went from %s to %s", len(plan.Splits), len(w.Events), before, after)
	}
}

func TestPodsThatCannotWaitGetASplitInWhichEveryPlacementWorks(t *testing.T) {
	for name, tc := range map[string]struct {
		pod   func(*corev1.Pod)
		world func(*plannertest.World)
	}{
		"waiting is off":    {world: func(w *plannertest.World) { w.Planner.Wait = 0 }},
		"pending for long":  {world: func(w *plannertest.World) { w.Time.Step(15 * time.Minute) }},
		"another scheduler": {pod: func(pod *corev1.Pod) { pod.Spec.SchedulerName = "gang" }},
	} {
		t.Run(name, func(t *testing.T) {
			w := plannertest.New(t, plannertest.Pool("gpu"))
			w.Submit(6, 1, 2)
			w.Submit(1, 2, 2, func(pod *corev1.Pod) {
				if tc.pod != nil {
					tc.pod(pod)
				}
			})
			if tc.world != nil {
				tc.world(w)
			}
			// With only two machines, three small pods on each would leave no room for the large pod.
			expect(t, w, "3 g4", "")
		})
	}
}

func TestASmallSavingDoesNotHoldUpDearMachines(t *testing.T) {
	w := plannertest.New(t, plannertest.Pool("gpu"))
	w.Submit(3, 8, 4)
	w.Submit(2, 1, 2)
	expect(t, w, "1 g4, 3 g8", "")
}
