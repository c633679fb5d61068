package machine

import (
	"context"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
)

const (
	// terminationWorkers is the number that core gives its controller by default.
	terminationWorkers = 100
	// keptRecheck is how soon the termination of a kept Node begins once its claim is deleted.
	keptRecheck = 5 * time.Second
)

// KeepRestorableNodes keeps core from terminating a Node that Kubernetes deleted only because its claim vanished.
//
// Core would delete the restored claim and drain the Node. A deletion cannot be undone, but core's finalizer holds
// the Node, and it works like any other. It goes when its new claim is deleted, or its machine is collected.
func KeepRestorableNodes(all []controller.Controller, c client.Client, platforms platform.Set) {
	for i, candidate := range all {
		if core, ok := candidate.(*termination.Controller); ok {
			all[i] = &nodeKeeper{name: core.Name(), terminate: core.Reconcile, client: c, platforms: platforms}
		}
	}
}

type nodeKeeper struct {
	name      string
	terminate func(context.Context, *corev1.Node) (reconcile.Result, error)
	client    client.Client
	platforms platform.Set
}

// Register takes the place of core's, with its name and retries. Core itself passes over the Nodes of other providers.
func (k *nodeKeeper) Register(_ context.Context, m manager.Manager) error {
	deleting := predicate.NewPredicateFuncs(func(o client.Object) bool { return !o.GetDeletionTimestamp().IsZero() })
	return builder.ControllerManagedBy(m).Named(k.name).For(&corev1.Node{}, builder.WithPredicates(deleting)).
		WithOptions(runtimecontroller.Options{
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second),
			MaxConcurrentReconciles: terminationWorkers,
		}).
		Complete(reconcile.AsReconciler(m.GetClient(), k))
}

func (k *nodeKeeper) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	if keep, err := k.keeps(ctx, node); err != nil {
		return reconcile.Result{}, err
	} else if keep {
		return reconcile.Result{RequeueAfter: keptRecheck}, nil
	}
	return k.terminate(ctx, node)
}

func (k *nodeKeeper) keeps(ctx context.Context, node *corev1.Node) (bool, error) {
	// Kubernetes leaves the reference to a vanished owner on an object that it has deleted.
	var claim karpv1.NodeClaim
	lost := false
	for _, ref := range node.OwnerReferences {
		if ref.Kind != "NodeClaim" || lost {
			continue
		}
		claim = karpv1.NodeClaim{}
		if err := k.client.Get(ctx, client.ObjectKey{Name: ref.Name}, &claim); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		lost = claim.UID != ref.UID
	}
	if !lost || node.Spec.ProviderID == "" || !claim.DeletionTimestamp.IsZero() && claim.Status.ProviderID == node.Spec.ProviderID {
		return false, nil
	}
	// A claim that is live ends through its own deletion, also when its machine has gone.
	return claim.Status.ProviderID == node.Spec.ProviderID || slices.ContainsFunc(k.platforms, func(p *platform.Platform) bool {
		name, ours := p.Backend.MachineOf(node.Spec.ProviderID)
		m, exists := p.Inventory.Lookup(name)
		return ours && (p.Inventory.Listed() != nil || exists && m.State != backend.Deleting)
	}), nil
}
