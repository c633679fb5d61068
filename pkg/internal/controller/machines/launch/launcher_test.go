package launch_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

func listed(t *testing.T) *testenv.World {
	w := testenv.New(t)
	w.Pass(0)
	return w
}

// refuse turns down the launches within a scope, and blames only the offering that was tried.
func refuse(w *testenv.World, scope backend.Scope) {
	w.Fake.Turn(func(k *backendfake.Knobs) {
		k.Refuse = func(req backend.Request) error {
			if !scope.Covers(req.Size.Name, &req.Offering) {
				return nil
			}
			return &backend.CapacityError{Cause: backend.Cause{Reason: backend.ReasonSoldOut}, For: w.MaxBackoff, Scope: backend.Scope{Size: req.Size.Name, Zone: req.Offering.Zone, CapacityType: req.Offering.CapacityType}}
		}
	})
}

func finalReason(err error) string {
	cause, _ := errors.AsType[*backend.Cause](err)
	return lo.FromPtr(cause).Reason
}

func TestFallBack(t *testing.T) {
	for name, tc := range map[string]struct {
		soldOut      backend.Scope
		spot         bool
		tried, final string
	}{
		"by size":          {backend.Scope{Size: "small"}, false, "small small large", ""},
		"by capacity type": {backend.Scope{CapacityType: "spot"}, true, "small/spot small/spot small", ""},
		"to nothing":       {backend.Scope{}, false, "small small large large gpu gpu", backend.ReasonSoldOut},
	} {
		t.Run(name, func(t *testing.T) {
			w, claim := listed(t), backendfake.Claim("a")
			claim.Spec.Taints = lo.Ternary(tc.spot, []corev1.Taint{backendfake.SpotTaint}, nil)
			refuse(w, tc.soldOut)
			m, err := w.Launcher.Launch(t.Context(), backendfake.Class(), claim)
			tried := lo.Map(w.Fake.Requests(), func(r backend.Request, _ int) string {
				return strings.TrimSuffix(r.Size.Name+"/"+r.Offering.CapacityType, "/on-demand")
			})
			if diff := cmp.Diff(strings.Fields(tc.tried), tried); diff != "" || finalReason(err) != tc.final || (m.ID == "") != (tc.final != "") {
				t.Errorf("got the machine %q and %v; %s", m.ID, err, diff)
			}
		})
	}
}

func TestASoldOutZoneIsTriedOnceForAllClaims(t *testing.T) {
	w := listed(t)
	refuse(w, backend.Scope{Zone: "west-1"})
	for i := range 10 {
		if m, err := w.Launcher.Launch(t.Context(), backendfake.Class(), backendfake.Claim(fmt.Sprint(i))); err != nil || m.Size != "small" || m.Zone != "west-2" {
			t.Fatalf("got %+v and %v", m, err)
		}
	}
	if got := w.Fake.Calls(backendfake.Launch); got != 11 {
		t.Errorf("%d launches for 10 claims", got)
	}
}

func TestALongRunOfRefusalsGoesOnWithTheNextCall(t *testing.T) {
	w, class, claim := listed(t), backendfake.Class(), backendfake.Claim("a")
	w.Fake.EditCatalog(func(in *backend.Inspection) {
		in.Sizes = append(in.Sizes, backendfake.Size("medium", 4, 0.2), backendfake.Size("huge", 64, 2))
	})
	refuse(w, backend.Scope{Draw: backend.QuotaUse{Quota: "D"}})
	m, err := w.Launcher.Launch(t.Context(), class, claim)
	if err == nil || finalReason(err) != "" || w.Fake.Calls(backendfake.Launch) != 8 {
		t.Fatalf("got %v after %d launches", err, w.Fake.Calls(backendfake.Launch))
	}
	w.Launcher.Describe(class, claim, m)
	if m, err = w.Launcher.Launch(t.Context(), class, claim); err != nil || m.Size != "gpu" {
		t.Errorf("got %q and %v", m.Size, err)
	}
}

func TestALaunchOutlivesItsCallers(t *testing.T) {
	w, class, claim := listed(t), backendfake.Class(), backendfake.Claim("a")
	synctest.Test(t, func(t *testing.T) {
		release := w.Fake.Hang(backendfake.Launch)
		for range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			var m backend.Machine
			var err error
			go func() { m, err = w.Launcher.Launch(ctx, class, claim) }()
			synctest.Wait()
			w.Time.Step(launch.Deadline)
			synctest.Wait()
			if !errors.Is(err, launch.ErrUnderWay) || m.Size != "small" {
				t.Errorf("at the deadline: %+v and %v", m, err)
			}
			cancel()
		}
		release()
		synctest.Wait()
	})
	if m, err := w.Launcher.Launch(t.Context(), class, claim); err != nil || m.ID != "m-a" || w.Fake.Calls(backendfake.Launch) != 1 {
		t.Errorf("got %+v and %v after %d launches", m, err, w.Fake.Calls(backendfake.Launch))
	}
}

func TestASlowLaunchIsWaitedForOnceAndItsFailureIsKept(t *testing.T) {
	w, class, claim := listed(t), backendfake.Class(), backendfake.Claim("a")
	synctest.Test(t, func(t *testing.T) {
		release := w.Fake.Hang(backendfake.Launch)
		go func() { _, _ = w.Launcher.Launch(t.Context(), class, claim) }()
		synctest.Wait()
		w.Time.Step(launch.Deadline)
		synctest.Wait()
		// The clock stands still, so a caller that waited would never return.
		if _, err := w.Launcher.Launch(t.Context(), class, claim); !errors.Is(err, launch.ErrUnderWay) {
			t.Errorf("past the deadline: %v", err)
		}
		w.Fake.Fail(backendfake.ErrOutage, backendfake.Launch)
		release()
		synctest.Wait()
		if _, err := w.Launcher.Launch(t.Context(), class, claim); !errors.Is(err, backendfake.ErrOutage) || w.Fake.Calls(backendfake.Launch) != 1 {
			t.Errorf("got %v after %d launches, want the failure of the first", err, w.Fake.Calls(backendfake.Launch))
		}
	})
}

type oneAtATime struct{ backend.Backend }

func (oneAtATime) ListGap() time.Duration                             { return 0 }
func (oneAtATime) MaxLaunches() int                                   { return 1 }
func (oneAtATime) ReadDeletionFreeze(context.Context) (string, error) { return "", nil }

func TestALaunchBeyondThePlatformsLimitWaitsAndChoosesAgain(t *testing.T) {
	w, class, pool := listed(t), backendfake.Class(), backendfake.Pool("pool")
	second := backendfake.ClaimOf(pool, "b")
	second.CreationTimestamp.Time = w.Time.Now().Add(time.Second)
	synctest.Test(t, func(t *testing.T) {
		launcher := launch.New(oneAtATime{w.Fake}, w.Inventory, w.Types, w.Time)
		release := w.Fake.Hang(backendfake.Launch)
		go func() { _, _ = launcher.Launch(t.Context(), class, backendfake.ClaimOf(pool, "a")) }()
		synctest.Wait()
		for _, tc := range []struct{ providerID, size string }{{"", "small"}, {"joiner://fake/b", ""}} {
			second.Status.ProviderID = tc.providerID
			m, err := launcher.Launch(t.Context(), class, second)
			if !errors.Is(err, launch.ErrQueued) || m.Size != tc.size {
				t.Errorf("with the provider ID %q: got the size %q and %v", tc.providerID, m.Size, err)
			}
			launcher.Describe(class, second, m)
		}
		release()
		synctest.Wait()
		if calls := w.Fake.Calls(backendfake.Launch); calls != 1 {
			t.Errorf("%d launches, want that of the first claim", calls)
		}

		refuse(w, backend.Scope{Size: "small"})
		m, err := launcher.Launch(t.Context(), class, second)
		if labels := lo.LastOrEmpty(w.Fake.Requests()).Labels; err != nil || m.Size != "large" || labels[corev1.LabelInstanceTypeStable] != "large" {
			t.Errorf("once its size has run out: got %q with the labels %v, and %v", m.Size, labels, err)
		}
	})
}

func TestAClaimFindsItsMachineAfterARestart(t *testing.T) {
	w, claim := listed(t), backendfake.Claim("a")
	w.Fake.Turn(func(k *backendfake.Knobs) { k.LoseLaunches = true })
	if _, err := w.Launcher.Launch(t.Context(), backendfake.Class(), claim); !errors.Is(err, backendfake.ErrOutage) {
		t.Fatalf("got %v", err)
	}
	// The machine itself has taken the last of the quota.
	w.Fake.SetQuota("D", 2, 2)
	w.Restart()
	w.Pass(0)
	if m, err := w.Launcher.Launch(t.Context(), backendfake.Class(), claim); err != nil || m.Size != "small" || w.Fake.Calls(backendfake.Launch) != 1 {
		t.Errorf("got %+v and %v", m, err)
	}
}

func TestWhenNothingIsLaunched(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*testenv.World)
		final  string
	}{
		"not listed":   {(*testenv.World).Restart, ""},
		"no catalogue": {func(w *testenv.World) { w.Fake.EditCatalog(func(in *backend.Inspection) { in.Sizes = nil }) }, ""},
		"a failed check": {func(w *testenv.World) {
			w.Fake.EditCatalog(func(in *backend.Inspection) {
				in.Checks = []backend.Check{{Type: v1alpha1.ConditionNetworkReady, Status: "False"}}
			})
		}, ""},
		"no quota": {func(w *testenv.World) { w.Fake.SetQuota("D", 0, 0); w.Fake.SetQuota("N", 0, 0) }, backend.ReasonQuotaExceeded},
		"deleted":  {func(w *testenv.World) { _ = w.Inventory.Delete(t.Context(), backendfake.Running("a")) }, "MachineDeleted"},
	} {
		w := listed(t)
		tc.change(w)
		if _, err := w.Launcher.Launch(t.Context(), backendfake.Class(), backendfake.Claim("a")); err == nil || finalReason(err) != tc.final || w.Fake.Calls(backendfake.Launch) > 0 {
			t.Errorf("%s: got %v after %d launches", name, err, w.Fake.Calls(backendfake.Launch))
		}
	}
}

func TestANodeJoinsLabelledButOutsideItsPool(t *testing.T) {
	w, claim := listed(t), backendfake.ClaimOf(backendfake.Pool("pool"), "a")
	classKey := karpv1.NodeClassLabelKey(w.ClassKind)
	claim.Labels["team"], claim.Labels[classKey] = "ml", "default"
	claim.Spec.Taints, claim.Spec.StartupTaints = []corev1.Taint{{Key: "lasting"}}, []corev1.Taint{{Key: "start-up"}}
	_, err := w.Launcher.Launch(t.Context(), backendfake.Class(), claim)
	w.Must(err)
	req := w.Fake.Requests()[0]
	got := lo.PickByKeys(req.Labels, []string{"team", v1alpha1.LabelNodeClaimUID, classKey, karpv1.NodePoolLabelKey})
	if diff := cmp.Diff(map[string]string{"team": "ml", v1alpha1.LabelNodeClaimUID: "a"}, got) + cmp.Diff(claim.Spec.Taints, req.Taints); diff != "" {
		t.Error(diff)
	}
}
