package kaito

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

const grace = 2 * time.Minute

func TestLeftoversGoOnlyWhenNothingNeedsThem(t *testing.T) {
	const ownMode, otherMode = 1, 2
	for name, tc := range map[string]struct {
		api owners
		// waiting says which mode's nodes the Workspace's pending pod selects, if it has one.
		waiting int
		podAge  time.Duration
		// busy is the readiness of the Node, if a user's pod is on it.
		busy    corev1.ConditionStatus
		hold    string
		removed bool
		says    string
	}{
		"the Workspace is gone":                  {removed: true, says: "Workspace default/chat is gone"},
		"only a namesake is left":                {api: owners{items: workspace("elsewhere", time.Hour)}, removed: true, says: "is gone"},
		"a pod still runs":                       {busy: corev1.ConditionTrue, says: "once these pods end: default/job"},
		"a pod may still run":                    {busy: corev1.ConditionUnknown, says: "once these pods end"},
		"a pod runs, and KAITO is not installed": {api: owners{err: &meta.NoKindMatchError{}}, busy: corev1.ConditionTrue, says: "default/job"},
		"a hold is on":                           {hold: "an audit", says: "an audit"},
		"the list fails":                         {api: owners{err: errors.New("forbidden")}},
		"KAITO is not installed":                 {api: owners{err: &meta.NoKindMatchError{}}, says: "kubectl delete"},
		"the Workspace lives":                    {api: owners{items: workspace("default", time.Hour)}},
		"a restored Workspace waits":             {api: owners{items: workspace("default", -time.Second)}, waiting: ownMode},
		"a new Workspace has no pod yet":         {api: owners{items: workspace("default", -time.Second)}, says: "kubectl delete"},
		"it has moved to the other mode":         {api: owners{items: workspace("default", -time.Second)}, waiting: otherMode, podAge: -time.Second, removed: true, says: "other mode"},
		"KAITO would only make new nodes":        {api: owners{items: workspace("default", time.Hour)}, waiting: otherMode, podAge: time.Minute, says: "kubectl delete"},
	} {
		for mode, labels := range map[string][]string{"claim": {kaitoapi.LabelWorkspace, kaitoapi.LabelPoolWorkspace}, "pool": {kaitoapi.LabelPoolWorkspace, kaitoapi.LabelWorkspace}} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				pool, claim, node := workspacePool(), ownClaim("a"), backendfake.Node("a", tc.busy)
				if mode == "pool" {
					claim = poolClaim(pool, "a")
				}
				objects := []client.Object{pool, claim, node}
				if tc.busy != "" {
					objects = append(objects, backendfake.Pod("job", node))
				}
				if tc.waiting != 0 {
					pod := backendfake.Pod("chat-0", &corev1.Node{})
					pod.CreationTimestamp = metav1.NewTime(backendfake.Epoch.Add(-tc.podAge))
					pod.Labels, pod.Spec.NodeSelector = map[string]string{kaitoapi.LabelWorkspace: "chat"}, map[string]string{labels[tc.waiting-1]: "chat"}
					objects = append(objects, pod)
				}
				w := testenv.New(t, objects...)
				w.Live, w.UserFreeze, w.ClassKind = &tc.api, tc.hold, claim.Spec.NodeClassRef.GroupKind()
				c := &Leftovers{Env: w.Env, Grace: grace}
				for _, wait := range []time.Duration{0, grace - time.Second, time.Second} {
					if !w.Exists(claim) || !w.Exists(pool) || *pool.Spec.Replicas != 1 {
						t.Fatal("it went within the grace period")
					}
					w.Pass(wait)
					if err := c.Collect(t.Context()); err != nil && !errors.Is(err, tc.api.err) {
						t.Fatal(err)
					}
				}
				if removed := !w.Exists(claim) || w.Exists(pool) && *pool.Spec.Replicas == 0; removed != tc.removed {
					t.Errorf("removed = %t", removed)
				}
				wantSaid(t, w, tc.says)
				found := c.Unserved()
				if stays := tc.says != "" && !tc.removed; stays != (len(found) == 1) {
					t.Fatalf("the unserved are %+v", found)
				}
				for _, u := range found {
					if u.NodeClaim != "a" || u.Reason != ReasonLeftover || u.Billed || !strings.Contains(u.Message+u.Remedy, tc.says) {
						t.Errorf("it is reported as %+v", u)
					}
				}
			})
		}
	}
}

func TestAPoolGoesOnceKAITOMakesClaimsInItsPlaceUnlessAUserMadeIt(t *testing.T) {
	for managedBy, replicas := range map[string]int64{"kaito": 0, "": 1} {
		pool, newer := workspacePool(), ownClaim("b")
		pool.Labels[kaitoapi.LabelManagedBy], newer.CreationTimestamp = managedBy, metav1.NewTime(backendfake.Epoch.Add(time.Second))
		w := testenv.New(t, pool, poolClaim(pool, "a"), newer)
		w.Live = &owners{items: workspace("default", time.Hour)}
		c := &Leftovers{Env: w.Env, Grace: grace}
		for range 2 {
			w.Pass(grace)
			w.Must(c.Collect(t.Context()))
		}
		if !w.Exists(newer) || !w.Exists(pool) || *pool.Spec.Replicas != replicas {
			t.Errorf("a pool managed by %q has %d replicas", managedBy, *pool.Spec.Replicas)
		}
		wantSaid(t, w, "other mode")
	}
}

func TestDoubtStartsTheGracePeriodAnew(t *testing.T) {
	for _, doubt := range []error{errors.New("timeout"), &meta.NoKindMatchError{}} {
		claim, api := ownClaim("a"), &owners{}
		w := testenv.New(t, claim)
		w.Live, w.ClassKind = api, claim.Spec.NodeClassRef.GroupKind()
		c := &Leftovers{Env: w.Env, Grace: grace}
		for _, api.err = range []error{nil, doubt, nil} {
			w.Pass(grace)
			_ = c.Collect(t.Context())
		}
		if !w.Exists(claim) {
			t.Errorf("after %T the claim went at once", doubt)
		}
	}
}

func TestALeftoverStaysReportedUntilItIsNeededAgain(t *testing.T) {
	claim, node, api := ownClaim("a"), backendfake.Node("a", corev1.ConditionTrue), &owners{}
	w := testenv.New(t, claim, node, backendfake.Pod("job", node))
	w.Live, w.ClassKind = api, claim.Spec.NodeClassRef.GroupKind()
	c := &Leftovers{Env: w.Env, Grace: grace}
	for i, step := range []struct {
		api  owners
		want int
	}{{owners{}, 1}, {owners{err: errors.New("timeout")}, 1}, {owners{items: workspace("default", time.Hour)}, 0}} {
		*api = step.api
		w.Pass(grace)
		_ = c.Collect(t.Context())
		if got := c.Unserved(); len(got) != step.want {
			t.Errorf("in step %d the unserved are %+v", i, got)
		}
	}
}
