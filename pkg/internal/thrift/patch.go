package thrift

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/node/hydration"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/joiner-dev/joiner/pkg/internal/nodes"
)

// SkipIdlePatches returns a client for core that leaves out two kinds of patch. Core reads the answer to neither.
func SkipIdlePatches(c client.Client) client.Client { return skipper{c} }

type skipper struct{ client.Client }

func (c skipper) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	caller := injection.GetControllerName(ctx)
	switch obj := obj.(type) {
	case *karpv1.NodeClaim:
		if caller == new(lifecycle.Controller).Name() && patch.Type() == types.MergePatchType {
			return c.patchUnlessStatus(ctx, obj, patch, opts)
		}
	case *corev1.Node:
		// Registration is about to write the same label, and this patch would make that one conflict.
		// Should the label still be missing when the taint goes, hydration runs again.
		if caller == new(hydration.Controller).Name() && slices.ContainsFunc(obj.Spec.Taints, nodes.IsUnregistered) {
			return nil
		}
	}
	return c.Client.Patch(ctx, obj, patch, opts...)
}

// patchUnlessStatus serves the lifecycle controller, which sends each change twice: to the claim, and then
// to its status. The API server disregards the status in the first, and most changes hold nothing else.
func (c skipper) patchUnlessStatus(ctx context.Context, claim *karpv1.NodeClaim, patch client.Patch, opts []client.PatchOption) error {
	data, err := patch.Data(claim)
	if err != nil {
		return err
	}
	// A patch with a lock has metadata too.
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) == nil && len(fields) == 1 && lo.HasKey(fields, "status") {
		return nil
	}
	return c.Client.Patch(ctx, claim, client.RawPatch(patch.Type(), data), opts...)
}
