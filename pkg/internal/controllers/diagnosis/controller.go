// Package diagnosis says why a NodePool can launch nothing, or a pod gets no machine.
// Core sees only that offerings are unavailable, and cannot tell why.
package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/dra"
	"github.com/joiner-dev/joiner/pkg/internal/event"
	"github.com/joiner-dev/joiner/pkg/internal/instancetype"
)

// maxShapes bounds a pass. Pods that ask for the same share one answer.
const maxShapes = 50

// Controller writes a condition on NodePools, and events on them and on pending pods.
type Controller struct {
	loop.Env

	// infiniBand holds the claims with InfiniBand that the last pass saw.
	infiniBand sets.Set[types.UID]
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return c.Every(m, "diagnosis", c.Resync, c.Diagnose)
}

type pool struct {
	*karpv1.NodePool
	class backend.NodeClass
}

// Diagnose makes one pass.
func (c *Controller) Diagnose(ctx context.Context) error {
	var list karpv1.NodePoolList
	if err := c.Client.List(ctx, &list); err != nil {
		return fmt.Errorf("listing nodepools, %w", err)
	}
	// In order, so that a message stays the same from pass to pass.
	slices.SortFunc(list.Items, func(a, b karpv1.NodePool) int { return strings.Compare(a.Name, b.Name) })
	var all, dynamic []pool
	var errs []error
	for i := range list.Items {
		p := pool{NodePool: &list.Items[i]}
		if !c.Serves(p.Spec.Template.Spec.NodeClassRef) || !p.DeletionTimestamp.IsZero() {
			continue
		}
		// Core reports a class that is missing or not ready.
		var err error
		if p.class, err = c.Class(ctx, c.Client, p.Spec.Template.Spec.NodeClassRef); err != nil || len(c.Types.Inspect(p.class).Sizes) == 0 {
			continue
		}
		all, errs = append(all, p), append(errs, c.diagnosePool(ctx, p))
		if !nodepoolutils.IsStatic(p.NodePool) {
			dynamic = append(dynamic, p)
		}
	}
	return errors.Join(append(errs, c.warnOfInfiniBand(ctx, all), c.diagnosePods(ctx, dynamic))...)
}

func (c *Controller) diagnosePool(ctx context.Context, p pool) error {
	cause := c.cause(p, instancetype.ForNodePool(p.NodePool))
	if problems := validation.IsValidLabelValue(p.Name); len(problems) > 0 {
		cause = &instancetype.Unavailable{Reason: "InvalidName", Message: fmt.Sprintf(
			"the name becomes the value of the label %s, which %s", karpv1.NodePoolLabelKey, problems[0])}
	}
	if cause != nil {
		c.Recorder.Publish(event.Warning(p.NodePool, cause.Reason, "Can launch nothing: "+cause.Message))
	}
	return loop.PatchStatus(ctx, c.Client, p.NodePool, func() {
		conditions := p.StatusConditions(status.WithClock(c.Clock))
		if cause == nil {
			conditions.SetTrue(v1alpha1.NodePoolConditionLaunchable)
		} else {
			conditions.SetFalse(v1alpha1.NodePoolConditionLaunchable, cause.Reason, cause.Message)
		}
	})
}

func (c *Controller) diagnosePods(ctx context.Context, pools []pool) error {
	pods, err := nodeutils.GetProvisionablePods(ctx, c.Client)
	if err != nil {
		return fmt.Errorf("listing pending pods, %w", err)
	}
	answers := map[string]*instancetype.Unavailable{}
	for _, pod := range pods {
		requirements, requests := scheduling.NewStrictPodRequirements(pod), resources.RequestsForPods(pod)
		if dra.ClaimsGPU(ctx, c.Client, pod) {
			requirements.Add(dra.Requirement())
		}
		shape := fmt.Sprint(requirements, resources.String(requests), pod.Spec.Tolerations)
		cause, known := answers[shape]
		if !known && len(answers) < maxShapes {
			cause = c.podCause(pod, requirements, requests, pools)
			answers[shape] = cause
		}
		if cause != nil {
			c.Recorder.Publish(event.Warning(pod, cause.Reason, "No new machine can be launched for this pod. "+cause.Message))
		}
	}
	return nil
}

// podCause is nil if some pool could launch for the pod, or none is meant for it, which core reports.
func (c *Controller) podCause(pod *corev1.Pod, requirements scheduling.Requirements, requests corev1.ResourceList, pools []pool) *instancetype.Unavailable {
	var reason string
	var messages []string
	for _, p := range pools {
		consumer := instancetype.ForNodePool(p.NodePool)
		consumer.Requirements.Add(scheduling.NewRequirement(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, p.Name))
		if scheduling.Taints(p.Spec.Template.Spec.Taints).ToleratesPod(pod) != nil ||
			!consumer.Requirements.IsCompatible(requirements, scheduling.AllowUndefinedWellKnownLabels) {
			continue
		}
		consumer.Requirements.Add(requirements.Values()...)
		consumer.Requests = requests
		cause := c.cause(p, consumer)
		if cause == nil {
			return nil
		}
		message := fmt.Sprintf("NodePool %s: %s", p.Name, cause.Message)
		if cause.Passing || reason == "" {
			reason, messages = cause.Reason, append([]string{message}, messages...)
		} else {
			messages = append(messages, message)
		}
	}
	if reason == "" {
		return nil
	}
	return &instancetype.Unavailable{Reason: reason, Message: dra.WithHint(strings.Join(messages, ". "))}
}

func (c *Controller) cause(p pool, consumer instancetype.Consumer) *instancetype.Unavailable {
	_, err := c.Types.Choose(p.class, consumer)
	cause, _ := errors.AsType[*instancetype.Unavailable](err)
	return cause
}
