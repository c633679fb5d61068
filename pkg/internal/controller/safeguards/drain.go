package safeguards

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/crds"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

var errDrainHeld = errors.New("the node is not drained during a hold")

// heldDrain returns a Node's claim if that has been deleted and its drain must wait for the end of a hold, and otherwise nil.
// Three drains do not wait: that of a spot machine that goes anyway, that of a claim that someone has deleted by
// name, and one that core had begun by its own decision.
func heldDrain(ctx context.Context, c client.Client, platforms platform.Set, node *corev1.Node) (*karpv1.NodeClaim, error) {
	claim, err := nodeutils.NodeClaimForNode(ctx, c, node)
	if err != nil || claim.DeletionTimestamp.IsZero() {
		return nil, nodeutils.IgnoreDuplicateNodeClaimError(nodeutils.IgnoreNodeClaimNotFoundError(err))
	}
	p, ours := platforms.For(claim.Spec.NodeClassRef)
	if !ours {
		return nil, nil
	}
	// The Node's annotation covers the time after a restart, when the platform's hold has not been read yet, and the
	// time after the hold, until the grace period has been restarted. That must not depend on the Node being Ready.
	held := p.Inventory.DeletionFreeze(ctx) != "" || nodes.Held(node)
	drained := loop.Condition(claim, karpv1.ConditionTypeDrained)
	if !held || drained.IsTrue() {
		return nil, nil
	}
	if _, noticed := p.Backend.EvictionNotice(node); noticed && claim.Labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot {
		return nil, nil
	}
	if drained == nil && deletedByCore(claim) {
		return claim, nil
	}
	if cascaded, err := deletedInCascade(ctx, c, claim); err != nil || !cascaded {
		return nil, err
	}
	return claim, nil
}

// deletedByCore reports whether a claim was disrupted, had expired, or was given up before its Node had joined.
func deletedByCore(claim *karpv1.NodeClaim) bool {
	lifetime, registered := claim.Spec.ExpireAfter.Duration, loop.Condition(claim, karpv1.ConditionTypeRegistered)
	return loop.Condition(claim, karpv1.ConditionTypeDisruptionReason).IsTrue() ||
		lifetime != nil && claim.DeletionTimestamp.Sub(claim.CreationTimestamp.Time) >= *lifetime ||
		!registered.IsTrue() || !registered.LastTransitionTime.Before(claim.DeletionTimestamp)
}

// deletedInCascade reports whether Kubernetes has deleted a claim because its NodePool or its CRD was deleted.
func deletedInCascade(ctx context.Context, c client.Reader, claim *karpv1.NodeClaim) (bool, error) {
	for _, owner := range claim.OwnerReferences {
		if owner.Kind != "NodePool" {
			continue
		}
		// The cache answers for a whole deleted pool at no cost, but it may hear of the claim's deletion before the pool's.
		for _, pool := range []client.Object{&karpv1.NodePool{}, uncached(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))} {
			err := c.Get(ctx, client.ObjectKey{Name: owner.Name}, pool)
			if client.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("reading NodePool %s, %w", owner.Name, err)
			}
			if apierrors.IsNotFound(err) || pool.GetUID() != owner.UID || pool.GetDeletionTimestamp() != nil {
				return true, nil
			}
		}
	}
	// A controller that does not manage its CRDs has no right to read them.
	crd := uncached(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	if err := c.Get(ctx, client.ObjectKey{Name: crds.NodeClaims}, crd); client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("reading the CRD of NodeClaims, %w", err)
	}
	return crd.GetDeletionTimestamp() != nil, nil
}

// uncached returns an object that the manager's client reads from the API server.
func uncached(kind schema.GroupVersionKind) client.Object {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	return obj
}

// refuseHeldDrain returns the refusal if the drain of the Node must wait.
func (g guard) refuseHeldDrain(ctx context.Context, node *corev1.Node, refusal error) error {
	if claim, err := heldDrain(ctx, g.Client, g.platforms, node); claim == nil {
		return err
	}
	return refusal
}

// refuseHeldPod is refuseHeldDrain for the Node of a pod.
func (g guard) refuseHeldPod(ctx context.Context, pod *corev1.Pod, refusal error) error {
	var node corev1.Node
	if err := g.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
		return client.IgnoreNotFound(err)
	}
	return g.refuseHeldDrain(ctx, &node, refusal)
}

func (g guard) SubResource(name string) client.SubResourceClient {
	if name != "eviction" {
		return g.Client.SubResource(name)
	}
	return evictionGuard{g.Client.SubResource(name), g}
}

type evictionGuard struct {
	client.SubResourceClient
	guard guard
}

// Create refuses with a conflict, on which core quietly drops the pod from its queue. The drain adds it again.
func (e evictionGuard) Create(ctx context.Context, obj, eviction client.Object, opts ...client.SubResourceCreateOption) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		if err := e.guard.refuseHeldPod(ctx, pod, apierrors.NewConflict(corev1.Resource("pods"), pod.Name, errDrainHeld)); err != nil {
			return err
		}
	}
	return e.SubResourceClient.Create(ctx, obj, eviction, opts...)
}

// restartGracePeriod gives the pods of a drain that has waited their whole terminationGracePeriod, which core counts from
// the claim's deletion. It reports whether it has moved the deadline. The hold must then last until core's cache has the new one.
func (c *Controller) restartGracePeriod(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (bool, error) {
	if claim == nil || claim.Spec.TerminationGracePeriod == nil {
		return false, nil
	}
	// Repair cuts short the drain of a node that has not come back. Moving that deadline at each pass would hold the node for ever.
	if loop.UnderRepair(claim) && !nodes.Ready(node) {
		return false, nil
	}
	earliest := c.Clock.Now().Add(claim.Spec.TerminationGracePeriod.Duration)
	if deadline, err := time.Parse(time.RFC3339, claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]); err == nil && !deadline.Before(earliest) {
		return false, nil
	}
	// The margin keeps the new deadline valid until the next pass.
	margin := c.Resync + 30*time.Second
	return true, nodeclaimutils.PatchTerminationTimestampAnnotation(ctx, c.Client, claim, earliest.Add(margin))
}
