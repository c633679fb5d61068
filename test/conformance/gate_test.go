package conformance

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const gatedSpec = "should default only the pods in a batch"

// gate is a start-up taint that is lifted only once all nodes have joined, so that they appear at once, as kwok's nodes do.
var gate = corev1.Taint{Key: "conformance.joiner.dev/gate", Effect: corev1.TaintEffectNoSchedule}

// keepGate tries openGate every second, until it is stopped.
func keepGate(t *testing.T, c client.Client) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { return false, openGate(ctx, c) })
		if ctx.Err() == nil {
			t.Errorf("lifting the taint %s: %v", gate.Key, err)
		}
	})
	return func() { cancel(); running.Wait() }
}

// openGate lifts the taint once every claim has its Node.
func openGate(ctx context.Context, c client.Client) error {
	var claims karpv1.NodeClaimList
	if err := c.List(ctx, &claims); err != nil {
		return err
	}
	if slices.ContainsFunc(claims.Items, func(claim karpv1.NodeClaim) bool { return claim.Status.NodeName == "" }) {
		return nil
	}
	isGate := func(taint corev1.Taint) bool { return taint.MatchTaint(&gate) }
	for _, claim := range claims.Items {
		if !slices.ContainsFunc(claim.Spec.StartupTaints, isGate) {
			continue
		}
		var node corev1.Node
		err := c.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, &node)
		if err == nil && slices.ContainsFunc(node.Spec.Taints, isGate) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isGate)
			err = c.Update(ctx, &node)
		}
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}
