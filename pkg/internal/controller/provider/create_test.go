package provider

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

const provisionalID = "joiner://fake/m-a"

func provider(w *testenv.World) *CloudProvider {
	return New(w.Client, w, platform.Set{w.Platform}, nil)
}

func listed(t *testing.T, objects ...client.Object) *testenv.World {
	w := testenv.New(t, objects...)
	w.Pass(0)
	return w
}

func TestOnlyTheSchedulersClaimsAreRefused(t *testing.T) {
	dynamic, static := backendfake.Pool("dynamic"), backendfake.Pool("static")
	static.Spec.Replicas = new(int64(1))
	for fault, tc := range map[string]struct {
		inject  func(*testenv.World)
		refusal func(error) bool
		cause   string
	}{
		"none":       {func(*testenv.World) {}, nil, ""},
		"outage":     {func(w *testenv.World) { w.Fake.Fail(backendfake.ErrOutage, backendfake.Launch) }, nil, ""},
		"not listed": {(*testenv.World).Restart, nil, ""},
		"sold out": {func(w *testenv.World) {
			w.Fake.Fail(&backend.CapacityError{Cause: backend.Cause{Reason: "SoldOut"}, For: w.MaxBackoff}, backendfake.Launch)
		}, core.IsInsufficientCapacityError, "SoldOut"},
		"refused": {func(w *testenv.World) {
			w.Fake.Fail(&backend.ConfigError{Cause: backend.Cause{Reason: "TagRefused"}}, backendfake.Launch)
		}, core.IsInsufficientCapacityError, "TagRefused"},
	} {
		for creator, claim := range map[string]*karpv1.NodeClaim{
			"scheduler": backendfake.ClaimOf(dynamic, "a"), "static pool": backendfake.ClaimOf(static, "a"),
			"user": backendfake.Claim("a"), "deleted pool": backendfake.ClaimOf(backendfake.Pool("gone"), "a"),
		} {
			t.Run(fault+"/"+creator, func(t *testing.T) {
				w := listed(t, dynamic.DeepCopy(), static.DeepCopy())
				tc.inject(w)
				created, err := provider(w).Create(t.Context(), claim)
				if creator == "scheduler" && tc.refusal != nil {
					if !tc.refusal(err) {
						t.Errorf("got %v", err)
					}
					return
				}
				w.Must(err)
				if cause := lo.FromPtr(backend.LaunchFailure(created)); created.Status.ProviderID != provisionalID || cause.Reason != tc.cause {
					t.Errorf("got the ID %q and the cause %+v", created.Status.ProviderID, cause)
				}
				if tc.cause != "" && len(created.Status.Allocatable) > 0 {
					t.Error("a failed claim promises capacity")
				}
			})
		}
	}
}

func TestClaimOfAnUnusableClassIsRefused(t *testing.T) {
	dynamic, static := backendfake.Pool("dynamic"), backendfake.Pool("static")
	static.Spec.Replicas = new(int64(1))
	missing := func(w *testenv.World) { w.Must(w.Client.Delete(t.Context(), backendfake.Class())) }
	ready := func(value metav1.ConditionStatus, editsSince int64) func(*testenv.World) {
		return func(w *testenv.World) {
			class := backendfake.Class()
			w.Exists(class)
			class.StatusConditions().Set(status.Condition{Type: status.ConditionReady, Status: value, Reason: "Test"})
			for i := range class.Status.Conditions {
				class.Status.Conditions[i].ObservedGeneration = class.Generation - editsSince
			}
			w.Must(w.Client.Status().Update(t.Context(), class))
		}
	}
	notReady := ready(metav1.ConditionFalse, 0)
	launched := func(w *testenv.World) { w.Fake.Put(backendfake.Running("a")); w.Pass(time.Hour) }
	joined := func(w *testenv.World) {
		w.Must(w.Client.Create(t.Context(), backendfake.Node("a", corev1.ConditionTrue)))
	}
	outage := func(w *testenv.World) { w.Fake.Fail(backendfake.ErrOutage, backendfake.List); w.Pass(time.Hour) }
	type changes = []func(*testenv.World)
	for name, tc := range map[string]struct {
		changes changes
		refused bool
	}{
		"missing":              {changes{missing}, true},
		"not ready":            {changes{notReady}, true},
		"not judged yet":       {changes{ready(metav1.ConditionUnknown, 0)}, false},
		"edited since":         {changes{ready(metav1.ConditionFalse, 1)}, false},
		"it has a machine":     {changes{notReady, launched}, false},
		"it has a Node":        {changes{missing, joined}, false},
		"machines not listed":  {changes{missing, (*testenv.World).Restart}, false},
		"the last list failed": {changes{missing, outage}, false},
	} {
		for creator, claim := range map[string]*karpv1.NodeClaim{
			"scheduler": backendfake.ClaimOf(dynamic, "a"), "static pool": backendfake.ClaimOf(static, "a"), "user": backendfake.Claim("a"),
		} {
			t.Run(name+"/"+creator, func(t *testing.T) {
				w := listed(t, dynamic.DeepCopy(), static.DeepCopy())
				for _, change := range tc.changes {
					change(w)
				}
				_, err := provider(w).Create(t.Context(), claim)
				// A static pool would make the same claim again at once, and a user would make none.
				if want := tc.refused && creator == "scheduler"; core.IsNodeClassNotReadyError(err) != want || !want && err != nil {
					t.Errorf("got %v, want a refusal: %t", err, want)
				}
				if told := len(w.Events) == 1 && w.Events[0].Reason == "NodeClassNotReady"; told != (err != nil) {
					t.Errorf("got %v with the events %v", err, w.Events)
				}
			})
		}
	}
}

func TestCreateAnswersWhileThePlatformHangs(t *testing.T) {
	w := listed(t)
	synctest.Test(t, func(t *testing.T) {
		release := w.Fake.Hang(backendfake.Launch)
		defer release()
		var created *karpv1.NodeClaim
		go func() { created, _ = provider(w).Create(t.Context(), backendfake.Claim("a")) }()
		synctest.Wait()
		w.Time.Step(launch.Deadline)
		synctest.Wait()
		// Without the resources, core would make another claim for the same pods.
		if created == nil || created.Status.ProviderID != provisionalID || created.Labels[corev1.LabelInstanceTypeStable] != "small" || created.Status.Allocatable.Cpu().IsZero() {
			t.Errorf("got %+v", created)
		}
	})
}
