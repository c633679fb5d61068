package thrift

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

// SkipIdlePatches returns a client for core that leaves out the patches of its lifecycle controller that can have no effect.
//
// That controller sends each change of a claim twice, to the claim and then to its status, and does not read
// the first answer. The API server disregards the status in the first, and most changes hold nothing else.
func SkipIdlePatches(c client.Client) client.Client { return skipper{c} }

type skipper struct{ client.Client }

func (c skipper) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	_, isClaim := obj.(*karpv1.NodeClaim)
	if !isClaim || patch.Type() != types.MergePatchType || injection.GetControllerName(ctx) != new(lifecycle.Controller).Name() {
		return c.Client.Patch(ctx, obj, patch, opts...)
	}
	data, err := patch.Data(obj)
	if err != nil {
		return err
	}
	// A patch with a lock has metadata too.
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) == nil && len(fields) == 1 && lo.HasKey(fields, "status") {
		return nil
	}
	return c.Client.Patch(ctx, obj, client.RawPatch(patch.Type(), data), opts...)
}
