package speedups

import (
	"context"
	"testing"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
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
