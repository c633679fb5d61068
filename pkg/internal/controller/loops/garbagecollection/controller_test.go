package garbagecollection

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

const interval, grace = 30 * time.Second, 2 * time.Minute

// never is longer than any test waits.
const never = 10 * time.Minute

func collector(w *testenv.World) *Controller {
	return &Controller{Env: w.Env, Interval: interval, Grace: grace}
}

// collectUntil makes passes until done or the limit, and returns how long that took.
func collectUntil(t *testing.T, w *testenv.World, c *Controller, limit time.Duration, done func() bool) time.Duration {
	var waited time.Duration
	for w.Pass(interval); waited < limit; waited += interval {
		_ = c.Collect(t.Context()) // Some tests make calls fail.
		if done() {
			break
		}
		w.Pass(interval)
	}
	return waited
}

func deleted(w *testenv.World) func() bool {
	return func() bool { return w.Fake.Calls(backendfake.Delete) > 0 }
}

func TestMachines(t *testing.T) {
	sameName, silent := backendfake.Claim("a"), backendfake.Node("a", corev1.ConditionUnknown)
	sameName.UID = "another"
	for name, tc := range map[string]struct {
		cached, live []client.Object
		want         time.Duration
	}{
		"no claim":                  {nil, nil, grace},
		"a claim":                   {[]client.Object{backendfake.Claim("a")}, nil, never},
		"a claim the cache lacks":   {nil, []client.Object{backendfake.Claim("a")}, never},
		"another claim of its name": {[]client.Object{sameName}, []client.Object{sameName.DeepCopy()}, grace},
		"pods on a silent node":     {[]client.Object{silent, backendfake.Pod("stuck", silent)}, nil, grace},
	} {
		w := testenv.New(t, tc.cached...)
		w.Live = testenv.Client(tc.live...)
		w.Fake.Put(backendfake.Running("a"))
		if got := collectUntil(t, w, collector(w), never, deleted(w)); got != tc.want {
			t.Errorf("%s: deleted after %s, want %s", name, got, tc.want)
		}
	}
}

func TestAnOrphanThatWorksIsReportedAndGoesAfterItsPods(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	pod := backendfake.Pod("training", node)
	w := testenv.New(t, node, pod)
	w.Fake.Put(backendfake.Running("a"))
	c := collector(w)
	if got := collectUntil(t, w, c, never, deleted(w)); got != never {
		t.Fatalf("deleted after %s", got)
	}
	if !w.Exists(node) || !node.Spec.Unschedulable || len(w.Events) == 0 || !strings.Contains(w.Events[0].Message, "default/training") {
		t.Errorf("cordoned: %t; events: %v", node.Spec.Unschedulable, w.Events)
	}
	w.Must(w.Client.Delete(t.Context(), pod))
	if got := collectUntil(t, w, c, never, deleted(w)); got != grace {
		t.Errorf("deleted %s after the pod", got)
	}
}

func TestDoubtStartsTheGraceAnew(t *testing.T) {
	for name, doubt := range map[string]func(*testenv.World){
		"outage":          func(w *testenv.World) { w.Fake.Fail(backendfake.ErrOutage, backendfake.List) },
		"user's hold":     func(w *testenv.World) { w.UserFreeze = "of an incident" },
		"platform's hold": func(w *testenv.World) { w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "it is stopped" }) },
	} {
		node := backendfake.Node("b", corev1.ConditionUnknown)
		w := testenv.New(t, node)
		w.Fake.Put(backendfake.Running("a"))
		c, collected := collector(w), func() bool { return deleted(w)() || !w.Exists(node) }
		collectUntil(t, w, c, grace-interval, collected)
		doubt(w)
		during := collectUntil(t, w, c, never, collected)
		w.UserFreeze = ""
		w.Fake.Fail(nil, backendfake.List)
		w.Fake.Turn(func(k *backendfake.Knobs) { k.DeletionFreeze = "" })
		if after := collectUntil(t, w, c, never, collected); during != never || after != grace {
			t.Errorf("%s: collected %s into it, or %s after it", name, during, after)
		}
	}
}

func TestNodes(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*backendfake.Backend, *corev1.Node)
		want   time.Duration
	}{
		"no machine":             {func(*backendfake.Backend, *corev1.Node) {}, grace},
		"a machine":              {func(f *backendfake.Backend, _ *corev1.Node) { f.Put(backendfake.Running("a")) }, never},
		"a kubelet that reports": {func(_ *backendfake.Backend, n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionTrue }, never},
		"no mark":                {func(_ *backendfake.Backend, n *corev1.Node) { n.Labels = nil }, never},
		"a copied mark":          {func(_ *backendfake.Backend, n *corev1.Node) { n.Spec.ProviderID = backendfake.ProviderID("theirs") }, never},
		"another platform's":     {func(_ *backendfake.Backend, n *corev1.Node) { n.Spec.ProviderID = "other://m-a" }, never},
		"no answer to a Get":     {func(f *backendfake.Backend, _ *corev1.Node) { f.Fail(backendfake.ErrOutage, backendfake.Get) }, never},
		"a list with a gap": {func(f *backendfake.Backend, _ *corev1.Node) {
			f.Put(backendfake.Running("a"))
			f.Turn(func(k *backendfake.Knobs) { k.ListLag = time.Hour })
		}, never},
	} {
		w, node := testenv.New(t, backendfake.Claim("a")), backendfake.Node("a", corev1.ConditionUnknown)
		tc.change(w.Fake, node)
		w.Must(w.Client.Create(t.Context(), node))
		if got := collectUntil(t, w, collector(w), never, func() bool { return !w.Exists(node) }); got != tc.want {
			t.Errorf("%s: deleted after %s, want %s", name, got, tc.want)
		}
	}
}
