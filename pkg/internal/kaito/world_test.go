package kaito

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// owners stands in for KAITO's API.
type owners struct {
	client.Reader
	items []unstructured.Unstructured
	err   error
}

func (o *owners) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*unstructured.UnstructuredList).Items = o.items
	return o.err
}

func workspace(namespace string, age time.Duration) []unstructured.Unstructured {
	var w unstructured.Unstructured
	w.SetNamespace(namespace)
	w.SetName("chat")
	w.SetCreationTimestamp(metav1.NewTime(backendfake.Epoch.Add(-age)))
	return []unstructured.Unstructured{w}
}

// ownClaim is a claim that KAITO itself makes for the Workspace default/chat.
func ownClaim(name string) *karpv1.NodeClaim {
	claim := backendfake.Claim(name, backendfake.Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, "small"))
	claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "kaito.sh", Kind: "KaitoNodeClass", Name: "default"}
	claim.Labels = map[string]string{karpv1.NodePoolLabelKey: kaitoapi.NodePool, kaitoapi.LabelWorkspace: "chat", kaitoapi.LabelWorkspace + "namespace": "default"}
	return claim
}

// workspacePool is the NodePool that KAITO makes for the same Workspace in its Karpenter mode.
func workspacePool() *karpv1.NodePool {
	pool := backendfake.Pool("default-chat", backendfake.Require(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, "small"))
	pool.Labels, pool.Spec.Replicas = map[string]string{kaitoapi.LabelManagedBy: "kaito"}, new(int64(1))
	pool.Spec.Template.Labels = map[string]string{kaitoapi.LabelPoolWorkspace: "chat", kaitoapi.LabelPoolNamespace: "default"}
	return pool
}

func poolClaim(pool *karpv1.NodePool, name string) *karpv1.NodeClaim {
	claim := backendfake.ClaimOf(pool, name)
	claim.Labels = lo.Assign(claim.Labels, pool.Spec.Template.Labels)
	return claim
}

func said(w *testenv.World) string {
	return strings.Join(lo.Map(w.Events, func(e events.Event, _ int) string { return e.Reason + ": " + e.Message }), "\n")
}

func wantSaid(t *testing.T, w *testenv.World, text string) {
	t.Helper()
	if got := said(w); !strings.Contains(got, text) || text == "" && got != "" {
		t.Errorf("the events are %q, want %q", got, text)
	}
}
