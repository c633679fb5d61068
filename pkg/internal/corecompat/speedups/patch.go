package speedups

import (
	"context"
	"encoding/json"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

// SkipIdlePatches returns a client for core that leaves out a patch which changes nothing, and whose answer core does not read.
func SkipIdlePatches(c client.Client) client.Client { return skipper{c} }

type skipper struct{ client.Client }

func (c skipper) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	claim, isClaim := obj.(*karpv1.NodeClaim)
	if isClaim && injection.GetControllerName(ctx) == new(lifecycle.Controller).Name() && patch.Type() == types.MergePatchType {
		return c.patchUnlessStatus(ctx, claim, patch, opts)
	}
	return c.Client.Patch(ctx, obj, patch, opts...)
}

// patchUnlessStatus skips a patch that holds only a status. Core's lifecycle controller sends each change twice, to the
// claim and then to its status. The API server ignores the status in the first patch, and most changes hold nothing else.
func (c skipper) patchUnlessStatus(ctx context.Context, claim *karpv1.NodeClaim, patch client.Patch, opts []client.PatchOption) error {
	data, err := patch.Data(claim)
	if err != nil {
		return err
	}
	// A patch with an optimistic lock also has metadata, so it is sent.
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) == nil && len(fields) == 1 && lo.HasKey(fields, "status") {
		return nil
	}
	return c.Client.Patch(ctx, claim, client.RawPatch(patch.Type(), data), opts...)
}
