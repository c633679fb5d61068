package provisioning

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
)

// errClaimsWanted is how a rehearsal of core's loop ends if it would have created a claim.
var errClaimsWanted = errors.New("pods need new claims")

type rehearsalKey struct{}

func rehearsal(ctx context.Context) context.Context {
	return context.WithValue(ctx, rehearsalKey{}, true)
}

// CoreClient returns the client that core's controllers must be built with. Through it, core's scheduler
// learns what Joiner knows about pending pods and DaemonSets, when it provisions and when it consolidates.
func (c *Controller) CoreClient(inner client.Client) client.Client { return coreClient{inner, c} }

type coreClient struct {
	client.Client
	loop *Controller
}

func (c coreClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := c.Client.List(ctx, list, opts...); err != nil {
		return err
	}
	replacing := injection.GetControllerName(ctx) == new(disruption.Controller).Name()
	switch list := list.(type) {
	case *appsv1.DaemonSetList:
		list.Items = append(list.Items, c.loop.Daemons.StandIns(list.Items)...)
	case *karpv1.NodePoolList:
		for i := range list.Items {
			// With no room in the pool, core plans no replacement there, and still removes the nodes that need none.
			if pool := &list.Items[i]; replacing && c.loop.Brake.StopsReplacements(pool.Name) {
				pool.Spec.Limits = karpv1.Limits{resources.Node: resource.Quantity{}}
			}
		}
	case *corev1.PodList:
		if node, byNode := nodeAskedFor(opts); byNode && node == "" {
			return c.preparePending(ctx, list)
		} else if byNode && replacing {
			c.loop.refusals.avoidAgain(lo.ToSlicePtr(list.Items), c.loop.planner.Clock.Now())
		}
	}
	return nil
}

func nodeAskedFor(opts []client.ListOption) (string, bool) {
	for _, opt := range opts {
		if fields, ok := opt.(client.MatchingFields); ok {
			node, byNode := fields["spec.nodeName"]
			return node, byNode
		}
	}
	return "", false
}

// preparePending hides the pods for which no machine may be bought, and restates the needs of the others.
func (c coreClient) preparePending(ctx context.Context, list *corev1.PodList) error {
	kept, volumes := list.Items[:0], pending.Volumes{Client: c.Client}
	for _, pod := range lo.ToSlicePtr(list.Items) {
		if !podutils.IsProvisionable(pod) || c.loop.Brake.Stops(pod) {
			continue
		}
		if obstacle, err := volumes.Obstacle(ctx, pod); err != nil {
			return err
		} else if obstacle != nil {
			continue
		}
		pending.TranslatePlatformLabels(&pod.Spec)
		c.loop.refusals.avoid(pod)
		kept = append(kept, *pod)
	}
	list.Items = kept
	return nil
}

// Create makes no claim during a rehearsal.
func (c coreClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	if claim, isClaim := obj.(*karpv1.NodeClaim); isClaim {
		if ctx.Value(rehearsalKey{}) != nil {
			return errClaimsWanted
		}
		if err := c.dropInventedLabels(ctx, claim); err != nil {
			return err
		}
	}
	return c.Client.Create(ctx, obj, opts...)
}

// dropInventedLabels takes off a claim the custom labels that its pods mention and its NodePool does not declare.
// For "agentpool NotIn [system]" core invents a value, and the platform then refuses the claim with all of its pods.
func (c coreClient) dropInventedLabels(ctx context.Context, claim *karpv1.NodeClaim) error {
	p, served := c.loop.Platforms.For(claim.Spec.NodeClassRef)
	if !served {
		return nil
	}
	var pool karpv1.NodePool
	if err := c.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, &pool, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	template, classLabel := pool.Spec.Template, karpv1.NodeClassLabelKey(p.ClassKind)
	claim.Spec.Requirements = slices.DeleteFunc(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		declared := r.Key == classLabel || lo.HasKey(template.Labels, r.Key) ||
			slices.ContainsFunc(template.Spec.Requirements, func(own karpv1.NodeSelectorRequirementWithMinValues) bool { return own.Key == r.Key })
		// Core may have packed a pod that needs the label in with one that only avoids a value. That pod keeps it if the platform allows.
		needed := r.Operator == corev1.NodeSelectorOpIn && p.Backend.CheckLabel(r.Key, claim.Labels[r.Key]) == nil
		if declared || needed || karpv1.WellKnownLabels.Has(r.Key) {
			return false
		}
		delete(claim.Labels, r.Key)
		return true
	})
	return nil
}
