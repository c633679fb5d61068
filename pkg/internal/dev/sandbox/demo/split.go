package demo

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func (s *stage) split(ctx context.Context) error {
	pods := lo.Times(8, func(i int) client.Object {
		pod := gpuPod(fmt.Sprintf("serve-%d", i+1))
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("8Gi"),
		}
		return pod
	})
	s.say("%d pods ask for 1 GPU, 2 CPUs and 8 GiB each. Karpenter alone would put them all on one machine.", len(pods))
	if err := s.create(ctx, pods...); err != nil {
		return err
	}

	var events corev1.EventList
	err := s.until(ctx, "the NodePool to report a split", func(ctx context.Context) error {
		if err := s.kube.List(ctx, &events, client.MatchingFields{"reason": "Split"}); err != nil || len(events.Items) > 0 {
			return err
		}
		return errors.New("there is no such event")
	})
	if err != nil {
		return err
	}
	s.say("Joiner splits the claim, and an event on the NodePool says what that saves:")
	for _, event := range events.Items {
		s.quote(event.Message)
	}

	claims := map[string]karpv1.NodeClaim{}
	for _, pod := range pods {
		err := s.until(ctx, "pod "+pod.GetName()+" to run", func(ctx context.Context) error {
			claim, err := s.claimOf(ctx, pod.GetName())
			if err != nil {
				return err
			}
			claims[claim.Name] = *claim
			_, err = hourlyPrice(*claim)
			return err
		})
		if err != nil {
			return err
		}
	}
	machines := lo.Values(claims)
	price, err := hourlyPrice(machines...)
	if err != nil {
		return err
	}
	s.say("The %d pods are running on %d machines, at $%.3f an hour.", len(pods), len(machines), price)
	s.say("They take any GPU, so the saving includes the move to a cheaper model, the %s.", machines[0].Labels[v1alpha1.LabelInstanceGPUName])
	return nil
}
