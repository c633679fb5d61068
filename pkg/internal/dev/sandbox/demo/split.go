package demo

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func (r *runner) split(ctx context.Context) {
	pods := lo.Times(8, func(i int) client.Object {
		pod := gpuPod(fmt.Sprintf("serve-%d", i+1))
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("8Gi"),
		}
		return pod
	})
	r.say("%d pods ask for 1 GPU, 2 CPUs and 8 GiB each. Karpenter alone would put them all on one machine.", len(pods))
	r.create(ctx, pods...)

	events := r.waitEvents(ctx, "the NodePool to report a split", client.MatchingFields{"reason": "Split"}, "")
	r.say("Joiner splits the claim, and an event on the NodePool says what that saves:")
	for _, event := range events {
		r.quote(event.Message)
	}

	claims := map[string]karpv1.NodeClaim{}
	for _, pod := range pods {
		claim := r.waitRunning(ctx, pod.GetName())
		claims[claim.Name] = claim
	}
	machines := lo.Values(claims)
	r.say("The %d pods are running on %d machines, at $%.3f an hour.", len(pods), len(machines), r.totalPrice(machines...))
	r.say("They take any GPU, so the saving includes the move to a cheaper model, the %s.", machines[0].Labels[v1alpha1.LabelInstanceGPUName])
}
