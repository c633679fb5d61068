package kaito

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// inBothModes runs a test in a world that has a Workspace of several nodes, and gives it a way to make that Workspace's claims.
func inBothModes(t *testing.T, test func(*testing.T, *testenv.World, func(string) *karpv1.NodeClaim)) {
	for mode, newClaim := range map[string]func(string) *karpv1.NodeClaim{
		"claims": ownClaim, "pool": func(name string) *karpv1.NodeClaim { return poolClaim(workspacePool(), name) },
	} {
		t.Run(mode, func(t *testing.T) {
			w, chat := testenv.New(t, workspacePool()), workspace("default", time.Hour)
			chat[0].Object["status"] = map[string]any{"targetNodeCount": int64(8)}
			chat[0].Object["resource"] = map[string]any{"labelSelector": map[string]any{"matchLabels": map[string]any{"apps": "chat"}}}
			w.Live = &owners{items: chat}
			restart(w)
			test(t, w, func(name string) *karpv1.NodeClaim {
				claim := newClaim(name)
				w.Must(w.Client.Create(t.Context(), claim))
				return claim
			})
		})
	}
}

func restart(w *testenv.World) {
	w.Restart()
	w.Launcher.Policy = &Workspaces{Env: w.Env}
	w.Pass(time.Second)
}

func sellOut(w *testenv.World, zone string) {
	w.Fake.Turn(func(k *backendfake.Knobs) {
		k.Refuse = func(req backend.Request) error {
			if req.Offering.Zone != zone {
				return nil
			}
			return &backend.CapacityError{Cause: backend.Cause{Reason: backend.ReasonSoldOut, Detail: "none left"}, Scope: backend.Scope{Zone: zone}, For: time.Hour}
		}
	})
}

func TestAWorkspacesNodesStayInOneZone(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *testenv.World, newClaim func(string) *karpv1.NodeClaim) {
		class, claims := backendfake.Class(), lo.Times(8, func(i int) *karpv1.NodeClaim { return newClaim(fmt.Sprint("n", i)) })
		zones := make([]string, len(claims))
		var together sync.WaitGroup
		for i, claim := range claims {
			together.Go(func() {
				m, err := w.Launcher.Launch(t.Context(), class, claim)
				zones[i] = fmt.Sprint(m.Zone, err)
			})
		}
		together.Wait()
		zone := w.Fake.Requests()[0].Offering.Zone
		if len(lo.Uniq(zones)) != 1 || zone == "" {
			t.Fatalf("launched together, they are in %v", zones)
		}

		restart(w)
		sellOut(w, zone)
		late := newClaim("late")
		if m, err := w.Launcher.Launch(t.Context(), class, late); err == nil || !strings.Contains(err.Error(), "other nodes are in "+zone) {
			t.Fatalf("with %s sold out, a later claim got %q: %v", zone, m.Zone, err)
		}
		late.Labels[corev1.LabelTopologyZone] = zone
		if w.Launcher.CheckSuccessor(t.Context(), class, late) == nil {
			t.Error("the claim would be made again at once")
		}

		for _, claim := range claims {
			w.Must(w.Client.Delete(t.Context(), claim))
		}
		w.Must(w.Launcher.CheckSuccessor(t.Context(), class, late))
		w.Must(w.Client.Delete(t.Context(), late))
		if m, err := w.Launcher.Launch(t.Context(), class, newClaim("afresh")); err != nil || m.Zone == zone {
			t.Errorf("with no node left, a claim got %q: %v", m.Zone, err)
		}
	})
}

func TestALaunchWithAnUnknownOutcomeHoldsTheZone(t *testing.T) {
	for _, zone := range []string{"west-1", "west-2"} {
		inBothModes(t, func(t *testing.T, w *testenv.World, newClaim func(string) *karpv1.NodeClaim) {
			sent := newClaim("sent")
			sent.Labels[corev1.LabelInstanceTypeStable], sent.Labels[corev1.LabelTopologyZone] = "small", zone
			w.Must(w.Client.Update(t.Context(), sent))
			if m, err := w.Launcher.Launch(t.Context(), backendfake.Class(), newClaim("next")); err != nil || m.Zone != zone {
				t.Errorf("after a launch into %s, the next got %q: %v", zone, m.Zone, err)
			}
		})
	}
}

func TestALabelThatNoNodeCanHaveBuysNothingAndIsNotRetried(t *testing.T) {
	for key, value := range map[string]string{
		backendfake.ReservedLabel: "a", corev1.LabelArchStable: "arm64", corev1.LabelTopologyZone: "west-9",
		corev1.LabelInstanceTypeStable: "large", "beta.kubernetes.io/os": "windows", v1alpha1.LabelInstanceGPUName: "a100",
		corev1.LabelHostname: "node-1", karpv1.NodeInitializedLabelKey: "false", v1alpha1.LabelNodeClaimUID: "b",
	} {
		inBothModes(t, func(t *testing.T, w *testenv.World, newClaim func(string) *karpv1.NodeClaim) {
			claim := newClaim("a")
			claim.Labels[key] = value
			w.Launcher.Policy.(*Workspaces).Live = &owners{err: errors.New("forbidden")}
			if !isOwnClaim(claim) {
				claim.Spec.Requirements = append(claim.Spec.Requirements, backendfake.Require(key, corev1.NodeSelectorOpIn, value))
			}
			_, err := w.Launcher.Launch(t.Context(), backendfake.Class(), claim)
			cause, final := errors.AsType[*backend.Cause](err)
			if !final || cause.Reason != reasonImpossibleLabel || !strings.Contains(cause.Error(), "label "+key+"="+value) || len(w.Fake.Requests()) > 0 {
				t.Errorf("%s=%s gave %v", key, value, err)
			}
			if w.Launcher.CheckSuccessor(t.Context(), backendfake.Class(), claim) == nil {
				t.Errorf("with %s=%s the claim would be made again at once", key, value)
			}
		})
	}
}
