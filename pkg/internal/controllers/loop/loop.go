// Package loop holds what Joiner's controllers have in common. Each runs once for each
// platform, so that a platform that hangs takes no worker from another.
package loop

import (
	"context"
	"time"

	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/platform"
)

const (
	workers    = 10
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Env is what a controller works with.
type Env struct {
	*platform.Platform
	// Client reads from the cache, and Live from the API server.
	Client   client.Client
	Live     client.Reader
	Recorder events.Recorder
	Clock    clock.Clock
	// Resync is how often to look again at state that sends no event. Such looks read only memory.
	Resync time.Duration
	// MaxBackoff caps the wait after an error.
	MaxBackoff time.Duration
}

// Builder starts a controller with Joiner's naming and retries.
func (e Env) Builder(m manager.Manager, name string) *builder.Builder {
	return builder.ControllerManagedBy(m).Named(e.Backend.Name() + "." + name).WithOptions(controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, min(lastRetry, e.MaxBackoff)),
	})
}

// Every runs f at an interval, for as long as the replica leads.
func (e Env) Every(m manager.Manager, name string, interval time.Duration, f func(context.Context) error) error {
	return e.Builder(m, name).WatchesRawSource(singleton.Source()).Complete(Quiet(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{RequeueAfter: interval}, f(ctx)
	}))
}

// ForClaims runs r for each of the platform's claims, whenever it, its Node, its class or its machine changes.
func (e Env) ForClaims(m manager.Manager, name string, r reconcile.ObjectReconciler[*karpv1.NodeClaim]) error {
	served := func(o client.Object) bool { return e.Serves(o.(*karpv1.NodeClaim).Spec.NodeClassRef) }
	return e.Builder(m, name).
		For(&karpv1.NodeClaim{}, builder.WithPredicates(predicate.NewPredicateFuncs(served))).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(e.claimsOfNode)).
		Watches(e.Backend.NewNodeClass(), nodeclaimutils.NodeClassEventHandler(e.Client)).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			e.Inventory.Watch(func(m backend.Machine) {
				queue.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: m.Owner.Name}})
			})
			return nil
		})).
		Complete(Typed(e.Client, func(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
			if !served(claim) {
				return reconcile.Result{}, nil
			}
			return r.Reconcile(ctx, claim)
		}))
}

func (e Env) claimsOfNode(ctx context.Context, o client.Object) []reconcile.Request {
	id := o.(*corev1.Node).Spec.ProviderID
	machine, ok := e.Backend.MachineOf(id)
	if !ok {
		return nil
	}
	return lo.FlatMap([]string{id, e.ProvisionalID(machine)}, func(id string, _ int) []reconcile.Request {
		var claims karpv1.NodeClaimList
		// A list from the cache fails only when the manager stops.
		_ = e.Client.List(ctx, &claims, nodeclaimutils.ForProviderID(id), client.UnsafeDisableDeepCopy)
		return lo.Map(claims.Items, func(c karpv1.NodeClaim, _ int) reconcile.Request {
			return reconcile.Request{NamespacedName: client.ObjectKey{Name: c.Name}}
		})
	})
}

// Typed makes a quiet reconciler of a function that takes the object.
func Typed[T client.Object](c client.Client, f func(context.Context, T) (reconcile.Result, error)) reconcile.Reconciler {
	return Quiet(reconcile.AsReconciler[T](c, objectFunc[T](f)).Reconcile)
}

type objectFunc[T client.Object] func(context.Context, T) (reconcile.Result, error)

func (f objectFunc[T]) Reconcile(ctx context.Context, o T) (reconcile.Result, error) {
	return f(ctx, o)
}

// Quiet retries a pass that worked from a stale cache, without calling it an error.
func Quiet(f reconcile.Func) reconcile.Func {
	return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		switch result, err := f(ctx, req); {
		case apierrors.IsConflict(err):
			return reconcile.Result{RequeueAfter: firstRetry}, nil
		case apierrors.IsNotFound(err):
			return reconcile.Result{RequeueAfter: time.Second}, nil
		case err != nil:
			return reconcile.Result{}, err
		default:
			return result, nil
		}
	}
}

// Again asks for another look after Resync.
func (e Env) Again() reconcile.Result { return reconcile.Result{RequeueAfter: e.Resync} }
