package demo

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func (s *stage) controllerRunning(ctx context.Context) error {
	status, err := s.sandbox.Status(ctx)
	if err == nil && !status.Controller.Running {
		return errors.New("the controller has died")
	}
	return err
}

func (s *stage) poolsReady(ctx context.Context) error {
	var pools karpv1.NodePoolList
	if err := s.kube.List(ctx, &pools); err != nil {
		return err
	}
	for _, pool := range pools.Items {
		if ready := pool.StatusConditions().Root(); !ready.IsTrue() {
			return fmt.Errorf("NodePool %s is not ready: %s", pool.Name, ready.Message)
		}
	}
	return nil
}

// claimOf returns the NodeClaim whose node runs a pod.
func (s *stage) claimOf(ctx context.Context, name string) (*karpv1.NodeClaim, error) {
	var pod corev1.Pod
	if err := s.kube.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: name}, &pod); err != nil {
		return nil, err
	}
	if pod.Status.Phase != corev1.PodRunning {
		return nil, fmt.Errorf("pod %s is %s", name, pod.Status.Phase)
	}
	var claims karpv1.NodeClaimList
	if err := s.kube.List(ctx, &claims); err != nil {
		return nil, err
	}
	for _, claim := range claims.Items {
		if claim.Status.NodeName == pod.Spec.NodeName {
			return &claim, nil
		}
	}
	return nil, fmt.Errorf("no NodeClaim has node %s", pod.Spec.NodeName)
}

// settledClaims returns the claims if all are ready, and the platform has as many machines.
func (s *stage) settledClaims(ctx context.Context) ([]karpv1.NodeClaim, error) {
	var claims karpv1.NodeClaimList
	if err := s.kube.List(ctx, &claims); err != nil {
		return nil, err
	}
	for _, claim := range claims.Items {
		if !claim.StatusConditions().Root().IsTrue() {
			return nil, fmt.Errorf("NodeClaim %s is not ready", claim.Name)
		}
	}
	machines, err := s.sandbox.Machines(ctx)
	if err != nil {
		return nil, err
	}
	if len(machines) != len(claims.Items) {
		return nil, fmt.Errorf("there are %d machines for %d NodeClaims", len(machines), len(claims.Items))
	}
	return claims.Items, nil
}

// empty passes if there is neither a claim nor a machine.
func (s *stage) empty(ctx context.Context) error {
	claims, err := s.settledClaims(ctx)
	if len(claims) > 0 {
		return fmt.Errorf("there are %d machines", len(claims))
	}
	return err
}

// warningAbout returns a NodeClaim's Warning event that names a size.
func (s *stage) warningAbout(ctx context.Context, size string) (*corev1.Event, error) {
	var events corev1.EventList
	err := s.kube.List(ctx, &events, client.MatchingFields{"type": corev1.EventTypeWarning, "involvedObject.kind": "NodeClaim"})
	if err != nil {
		return nil, err
	}
	for _, event := range events.Items {
		if strings.Contains(event.Message, size) {
			return &event, nil
		}
	}
	return nil, fmt.Errorf("none of %d warnings on NodeClaims names it", len(events.Items))
}
