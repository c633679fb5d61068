package thrift

import (
	"context"
	"slices"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/backendfake/testenv"
)

func TestOnlyIdlePatchesAreSkipped(t *testing.T) {
	const lifecycle = "nodeclaim.lifecycle"
	for name, tc := range map[string]struct {
		controller        string
		label, lock, sent bool
	}{
		"the status alone":     {controller: lifecycle},
		"a label too":          {controller: lifecycle, label: true, sent: true},
		"a lock, which counts": {controller: lifecycle, lock: true, sent: true},
		"another controller":   {controller: "nodeclaim.disruption", sent: true},
	} {
		t.Run(name, func(t *testing.T) {
			claim, sent := backendfake.Claim("a"), false
			c := SkipIdlePatches(interceptor.NewClient(testenv.Client(claim), interceptor.Funcs{
				Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
					sent = true
					return c.Patch(ctx, obj, patch, opts...)
				},
			}))
			patch := client.MergeFromWithOptions(claim.DeepCopy(), lo.Ternary(tc.lock, []client.MergeFromOption{client.MergeFromWithOptimisticLock{}}, nil)...)
			claim.Status.NodeName = "node"
			if tc.label {
				claim.Labels = map[string]string{"new": "yes"}
			}
			if err := c.Patch(injection.WithControllerName(t.Context(), tc.controller), claim, patch); err != nil || sent != tc.sent {
				t.Fatalf("sent is %t, and the error %v", sent, err)
			}
			var stored karpv1.NodeClaim
			if err := c.Get(t.Context(), client.ObjectKeyFromObject(claim), &stored); err != nil || lo.HasKey(stored.Labels, "new") != tc.label {
				t.Errorf("the labels are %v, and the error is %v", stored.Labels, err)
			}
		})
	}
}

func TestIndexChangesNoAnswer(t *testing.T) {
	used := false
	c := Indexed(fake.NewClientBuilder().
		WithObjects(backendfake.Node("a", corev1.ConditionTrue), backendfake.Node("b", corev1.ConditionTrue)).
		WithIndex(&corev1.Node{}, ClaimUIDField, func(node client.Object) []string {
			used = true
			return []string{ClaimUID(node)}
		}).Build())
	const key = v1alpha1.LabelNodeClaimUID
	for name, tc := range map[string]struct {
		selector client.ListOption
		want     []string
		indexed  bool
	}{
		"one claim":         {client.MatchingLabels{key: "a"}, []string{"node-a"}, true},
		"and another label": {client.MatchingLabels{key: "a", "other": "x"}, nil, false},
		"any claim":         {client.HasLabels{key}, []string{"node-a", "node-b"}, false},
		"no selector":       {client.UnsafeDisableDeepCopy, []string{"node-a", "node-b"}, false},
	} {
		var list corev1.NodeList
		used = false
		err := c.List(t.Context(), &list, tc.selector)
		if got := lo.Map(list.Items, func(n corev1.Node, _ int) string { return n.Name }); err != nil || !slices.Equal(got, tc.want) || used != tc.indexed {
			t.Errorf("%s: got %v and the error %v, and the index's use is %t", name, got, err, used)
		}
	}
}
