package provisioning

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// errClaimsWanted is how a rehearsal of core's loop ends if it would have created a claim.
var errClaimsWanted = errors.New("pods need new claims")

type rehearsalKey struct{}

func rehearsal(ctx context.Context) context.Context {
	return context.WithValue(ctx, rehearsalKey{}, true)
}

// Intercept returns the client that core's controllers must be built with. It creates no claim
// during a rehearsal, and is transparent otherwise, so disruption's replacements pass as they are.
func Intercept(c client.Client) client.Client { return interceptor{c} }

type interceptor struct{ client.Client }

func (i interceptor) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	if _, isClaim := obj.(*karpv1.NodeClaim); isClaim && ctx.Value(rehearsalKey{}) != nil {
		return errClaimsWanted
	}
	return i.Client.Create(ctx, obj, opts...)
}
