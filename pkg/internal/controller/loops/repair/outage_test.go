package repair

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

func underPoolAndKAITO(t *testing.T, test func(*testing.T, *member)) {
	t.Run("NodePool", func(t *testing.T) { test(t, newRig(t).add("a", withJob)) })
	t.Run("KAITO", func(t *testing.T) { test(t, newRig(t).add("a", withJob, ofKAITO)) })
}

func TestOnlyOneUnbrokenOutageEndsALongJob(t *testing.T) {
	underPoolAndKAITO(t, func(t *testing.T, m *member) {
		dice := rand.New(rand.NewPCG(1, 2))
		for blip := range 15 {
			m.set(corev1.NodeReady, lo.Ternary[corev1.ConditionStatus](dice.IntN(2) == 0, "False", "Unknown"), "")
			if m.run(time.Duration(1+dice.IntN(9)) * time.Minute); m.givenUp() {
				t.Fatalf("blip %d ended the job", blip)
			}
			m.set(corev1.NodeReady, "True", "")
			m.run(time.Duration(1+dice.IntN(4)) * time.Minute)
		}
		m.set(corev1.NodeReady, "False", "")
		m.run(5 * time.Minute)
		m.set(corev1.NodeReady, "Unknown", "")
		m.run(5 * time.Minute)
		if repair, _ := nodes.RepairOf(m.claim); !m.givenUp() || repair.Fault != "Ready" {
			t.Errorf("after a whole outage the node is given up: %t, with the record %+v", m.givenUp(), repair)
		}
	})
}

type unreachable struct{ client.Reader }

func (unreachable) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return errors.New("connection refused")
}

func TestAnOutageThatNobodyWatchedEndsNoLongJob(t *testing.T) {
	for name, gap := range map[string]func(*member){
		"the controller was down": func(m *member) { m.Pass(time.Hour); m.restart() },
		"the controller hung":     func(m *member) { m.Pass(time.Hour) },
		"the API server was down": func(m *member) {
			m.c.Live = unreachable{m.Live}
			for range 8 {
				m.Pass(30 * time.Second)
				m.look()
			}
			m.c.Live = m.Live
		},
		"a recovery was missed": func(m *member) {
			m.set(corev1.NodeReady, "True", "")
			m.Pass(10 * time.Second)
			m.set(corev1.NodeReady, "Unknown", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			underPoolAndKAITO(t, func(t *testing.T, m *member) {
				m.set(corev1.NodeReady, "Unknown", "")
				m.run(5 * time.Minute)
				gap(m)
				if m.run(9 * time.Minute); m.givenUp() {
					t.Fatal("the job was ended")
				}
				if m.run(time.Minute); !m.givenUp() {
					t.Error("the node stays after a whole toleration")
				}
			})
		})
	}
}

func TestAKubeletHasAMinuteToReportAfterARestart(t *testing.T) {
	m := newRig(t).add("a", ofKAITO)
	m.set(corev1.NodeReady, "Unknown", "")
	m.Pass(time.Hour)
	if m.run(30 * time.Second); m.givenUp() {
		t.Fatal("a condition from before the restart was enough")
	}
	if m.run(30 * time.Second); !m.givenUp() {
		t.Error("the node stays")
	}
}

func TestOnlyASilentNodeGetsNoDrain(t *testing.T) {
	for ready, want := range map[corev1.ConditionStatus]bool{"Unknown": true, "False": false} {
		m := newRig(t).add("a")
		m.set(corev1.NodeReady, ready, "")
		m.run(10 * time.Minute)
		m.changeClaim(m.markUnderRepair)
		m.Must(m.Client.Delete(t.Context(), m.claim))
		m.run(0)
		if got := m.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]; (got == m.Time.Now().Format(time.RFC3339)) != want {
			t.Errorf("with Ready=%s the drain ends at %q", ready, got)
		}
	}
}

func (m *member) markUnderRepair() {
	m.conditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonUnhealthy), "")
}
