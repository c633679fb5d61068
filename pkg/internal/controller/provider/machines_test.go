package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// realID is spelled otherwise than the platform would.
const realID = "fake://M-A"

// running returns a world with the pool "pool", and its registered claim "a" on a machine.
func running(t *testing.T) (*testenv.World, *karpv1.NodeClaim) {
	pool, m := backendfake.Pool("pool"), backendfake.Running("a")
	claim := backendfake.ClaimOf(pool, "a")
	claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[corev1.LabelTopologyZone], claim.Labels[karpv1.CapacityTypeLabelKey] = m.Size, m.Zone, m.CapacityType
	claim.Status.ProviderID = realID
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	w := testenv.New(t, pool, claim)
	w.Fake.Put(m)
	w.Pass(0)
	return w, claim
}

func outage(w *testenv.World) { w.Fake.Fail(backendfake.ErrOutage, backendfake.List, backendfake.Get) }
func lag(w *testenv.World)    { w.Fake.Turn(func(k *backendfake.Knobs) { k.ListLag = time.Hour }) }

func TestListAndGetOmitOnlyWhatIsGone(t *testing.T) {
	const there, gone, doubt = "there", "gone", "doubt"
	for name, tc := range map[string]struct {
		change    func(*testenv.World)
		list, get string
	}{
		"healthy":              {func(*testenv.World) {}, there, there},
		"removed":              {func(w *testenv.World) { w.Fake.Remove("m-a") }, gone, gone},
		"evicted":              {func(w *testenv.World) { w.Fake.SetState("m-a", backend.Lost) }, there, gone},
		"outage":               {outage, there, there},
		"restart in an outage": {func(w *testenv.World) { outage(w); w.Restart() }, there, doubt},
		"a list with a gap":    {lag, there, there},
		"a gap, and no Get":    {func(w *testenv.World) { lag(w); w.Fake.Fail(backendfake.ErrOutage, backendfake.Get) }, there, doubt},
		"a gap, and no mark":   {func(w *testenv.World) { lag(w); w.Fake.Fail(backend.ErrForeign, backendfake.Get) }, there, doubt},
		"a hold":               {func(w *testenv.World) { w.UserFreeze = "of an incident" }, there, there},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := running(t)
			tc.change(w)
			w.Time.Step(time.Minute)
			list, get := gone, doubt
			if claims, err := provider(w).List(t.Context()); err != nil {
				list = doubt
			} else if len(claims) == 1 && claims[0].Status.ProviderID == realID {
				list = there
			}
			if _, err := provider(w).Get(t.Context(), realID); err == nil {
				get = there
			} else if core.IsNodeClaimNotFoundError(err) {
				get = gone
			}
			if list != tc.list || get != tc.get {
				t.Errorf("List says %s and Get %s, want %s and %s", list, get, tc.list, tc.get)
			}
		})
	}
}

func TestAnUnknownProviderIDIsDoubt(t *testing.T) {
	if _, err := provider(listed(t)).Get(t.Context(), "other://m-a"); err == nil || core.IsNodeClaimNotFoundError(err) {
		t.Errorf("got %v", err)
	}
}

func TestAClaimOutlastsItsMachine(t *testing.T) {
	w, claim := running(t)
	w.Fake.Fail(backendfake.ErrOutage, backendfake.Delete)
	w.Must(provider(w).Delete(t.Context(), claim))
	if len(w.Events) != 1 || !strings.Contains(w.Events[0].Message, backendfake.ErrOutage.Error()) {
		t.Errorf("got the events %v", w.Events)
	}
	w.Fake.Fail(nil, backendfake.Delete)
	for range 3 {
		w.Pass(time.Minute)
		w.Must(provider(w).Delete(t.Context(), claim))
	}
	w.Fake.Remove("m-a")
	w.Pass(w.Resync)
	if err := provider(w).Delete(t.Context(), claim); !core.IsNodeClaimNotFoundError(err) || w.Fake.Calls(backendfake.Delete) != 2 {
		t.Errorf("got %v after %d deletes", err, w.Fake.Calls(backendfake.Delete))
	}
}

func TestAnUnregisteredMachineWithPodsWaitsForADrain(t *testing.T) {
	node := backendfake.Node("a", corev1.ConditionTrue)
	pod := backendfake.Pod("early", node)
	w := testenv.New(t, node, pod)
	w.Fake.Put(backendfake.Running("a"))
	for want := range 2 {
		w.Must(provider(w).Delete(t.Context(), backendfake.Claim("a")))
		if got := w.Fake.Calls(backendfake.Delete); got != want {
			t.Fatalf("%d deletes, want %d", got, want)
		}
		_ = w.Client.Delete(t.Context(), pod)
	}
}

func TestReboot(t *testing.T) {
	for name, tc := range map[string]struct {
		can    bool
		answer error
		want   func(error) bool
	}{
		"accepted":     {true, nil, func(err error) bool { return err == nil }},
		"not on offer": {false, nil, core.IsNodeRebootNotImplementedError},
		"refused":      {true, &backend.ConfigError{}, core.IsNodeRebootFailedError},
		"gone":         {true, backend.ErrNotFound, core.IsNodeClaimNotFoundError},
		"outage": {true, backendfake.ErrOutage, func(err error) bool {
			return errors.Is(err, backendfake.ErrOutage) && !core.IsNodeRebootFailedError(err)
		}},
	} {
		w, claim := running(t)
		w.Fake.Turn(func(k *backendfake.Knobs) { k.CanReboot = tc.can })
		w.Fake.Fail(tc.answer, backendfake.Reboot)
		if err := provider(w).Reboot(t.Context(), claim, "operation"); !tc.want(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestATimeoutOfThePlatformStopsNoOtherPool(t *testing.T) {
	w := testenv.New(t)
	w.Fake.Fail(fmt.Errorf("listing, %w", context.DeadlineExceeded), backendfake.List)
	w.Pass(0)
	if _, err := provider(w).GetInstanceTypes(t.Context(), backendfake.Pool("pool")); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestInstanceTypesOutliveAnOutage(t *testing.T) {
	w, _ := running(t)
	outage(w)
	w.Pass(time.Hour)
	if its, err := provider(w).GetInstanceTypes(t.Context(), backendfake.Pool("pool")); err != nil || len(its) != 3 {
		t.Errorf("got %d types and %v", len(its), err)
	}
}

func TestDeleteWaitsForPodsOnANodeThatCoreDidNotDrain(t *testing.T) {
	w, claim := running(t)
	other := backendfake.Node("a", corev1.ConditionTrue)
	pod := backendfake.Pod("train", other)
	w.Must(w.Client.Create(t.Context(), other))
	w.Must(w.Client.Create(t.Context(), pod))
	w.Must(provider(w).Delete(t.Context(), claim))
	if w.Exists(other); w.Fake.Calls(backendfake.Delete) > 0 || !other.Spec.Unschedulable || len(w.Events) != 1 {
		t.Fatalf("%d deletes, cordoned: %t, events %v", w.Fake.Calls(backendfake.Delete), other.Spec.Unschedulable, w.Events)
	}
	w.Must(w.Client.Delete(t.Context(), pod))
	w.Must(provider(w).Delete(t.Context(), claim))
	if got := w.Fake.Calls(backendfake.Delete); got != 1 {
		t.Errorf("%d deletes once the pod has ended", got)
	}
}
