// Package token revokes a NodeClaim's bootstrap token as soon as no machine needs it. It may import bootstrap and backend.
package token

import (
	"context"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
)

// Controller has no right to read Secrets, so it deletes each token without checking for it, once per NodeClaim
// and process. If it misses a NodeClaim's deletion, Kubernetes deletes the token through its owner reference.
type Controller struct {
	Client client.Reader
	// Kind is the kind of NodeClass whose claims get tokens.
	Kind   schema.GroupKind
	Tokens bootstrap.Tokens

	// revoked maps the name of each NodeClaim whose token has been revoked to the NodeClaim's UID.
	revoked sync.Map
}

// Reconcile revokes the token of a claim that has registered, has failed to launch or is being deleted.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	claim := &karpv1.NodeClaim{}
	if err := c.Client.Get(ctx, req.NamespacedName, claim); apierrors.IsNotFound(err) {
		c.revoked.Delete(req.Name)
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	if backend.KindOf(claim).GroupKind() != c.Kind || joining(claim) {
		// Forget any earlier revocation: a NodeClaim that is launched again after a failure gets a new token.
		c.revoked.Delete(claim.Name)
		return reconcile.Result{}, nil
	}
	if uid, _ := c.revoked.Load(claim.Name); uid == claim.UID {
		return reconcile.Result{}, nil
	}
	if err := c.Tokens.Revoke(ctx, backend.OwnerOf(claim).UID); err != nil {
		return reconcile.Result{}, err
	}
	c.revoked.Store(claim.Name, claim.UID)
	return reconcile.Result{}, nil
}

func joining(claim *karpv1.NodeClaim) bool {
	registered := claim.StatusConditions(status.WithObservedOnly()).Get(karpv1.ConditionTypeRegistered).IsTrue()
	return !registered && backend.LaunchFailure(claim) == nil && claim.DeletionTimestamp.IsZero()
}
