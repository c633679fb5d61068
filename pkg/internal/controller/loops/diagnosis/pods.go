package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/dra"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

const (
	// maxShapes bounds a pass. Pods that ask for the same share one answer.
	maxShapes = 50
	noMachine = "No new machine can be launched for this pod. "
)

// Pods writes an event on each pending pod for which no NodePool of any platform can launch a machine.
type Pods struct {
	Client    client.Client
	Recorder  events.Recorder
	Platforms platform.Set
	Cluster   *state.Cluster
	Interval  time.Duration
}

// Register adds the controller to a manager.
func (d *Pods) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named("diagnosis").WatchesRawSource(singleton.Source()).
		Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if err := d.Diagnose(ctx); err != nil {
				return reconcile.Result{}, err
			}
			return reconcile.Result{RequeueAfter: d.Interval}, nil
		}))
}

// dynamicPool is a dynamic NodePool, with the platform that launches its machines.
type dynamicPool struct {
	pool
	types *offerings.Provider
}

// Diagnose makes one pass.
func (d *Pods) Diagnose(ctx context.Context) error {
	pods, err := nodeutils.GetProvisionablePods(ctx, d.Client)
	if err != nil || len(pods) == 0 {
		return err
	}
	dynamicPools, err := d.dynamicPools(ctx)
	if err != nil {
		return err
	}
	answers, volumes := map[string]*backend.Cause{}, pending.Volumes{Client: d.Client}
	for _, pod := range pods {
		if obstacle, err := volumes.Obstacle(ctx, pod); err != nil {
			return err
		} else if obstacle != nil {
			d.Recorder.Publish(event.Warning(pod, pending.ReasonVolumeUnusable, noMachine+obstacle.Message+"; "+obstacle.Remedy))
			continue
		}
		// The pod's own machine may be what has used up a quota or a limit.
		if claim := d.Cluster.PodNodeClaimMapping(client.ObjectKeyFromObject(pod)); claim != "" && d.Cluster.NodeClaimExists(claim) {
			continue
		}
		pending.TranslatePlatformLabels(&pod.Spec)
		selectors, requests := pending.Selectors(&pod.Spec), resources.RequestsForPods(pod)
		if dra.ClaimsGPU(ctx, d.Client, pod) {
			for _, selector := range selectors {
				selector.Add(dra.Requirement())
			}
		}
		shape := pending.Shape(pod, selectors)
		cause, known := answers[shape]
		if !known && len(answers) < maxShapes {
			cause = podCause(pod, selectors, requests, dynamicPools)
			answers[shape] = cause
		}
		if cause != nil {
			d.Recorder.Publish(event.Warning(pod, cause.Reason, noMachine+cause.Error()))
		}
	}
	return nil
}

// dynamicPools leaves out a pool whose class is missing or has no sizes, which core reports.
func (d *Pods) dynamicPools(ctx context.Context) ([]dynamicPool, error) {
	var list karpv1.NodePoolList
	if err := d.Client.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing nodepools, %w", err)
	}
	// In order, so that a message stays the same from pass to pass.
	slices.SortFunc(list.Items, func(a, b karpv1.NodePool) int { return strings.Compare(a.Name, b.Name) })
	return lo.FilterMap(lo.ToSlicePtr(list.Items), func(nodePool *karpv1.NodePool, _ int) (dynamicPool, bool) {
		ref := nodePool.Spec.Template.Spec.NodeClassRef
		p, served := d.Platforms.For(ref)
		if !served || nodepoolutils.IsStatic(nodePool) || !nodePool.DeletionTimestamp.IsZero() {
			return dynamicPool{}, false
		}
		class, err := p.Class(ctx, d.Client, ref)
		return dynamicPool{pool{nodePool, class}, p.Types}, err == nil && len(p.Types.Inspect(class).Sizes) > 0
	}), nil
}

// podCause is nil if some pool could launch for the pod, or none is meant for it, which core reports.
func podCause(pod *corev1.Pod, selectors []scheduling.Requirements, requests corev1.ResourceList, dynamicPools []dynamicPool) *backend.Cause {
	var reason string
	var messages []string
	for _, s := range dynamicPools {
		for _, selector := range selectors {
			consumer, meant := offerings.ForPod(s.NodePool, pod, selector)
			if !meant {
				continue
			}
			consumer.Requests = requests
			_, err := s.types.Choose(s.class, consumer)
			cause, closed := errors.AsType[*backend.Cause](err)
			if !closed {
				return nil
			}
			message := fmt.Sprintf("NodePool %s: %s", s.Name, cause.Error())
			if cause.Temporary || reason == "" {
				reason, messages = cause.Reason, append([]string{message}, messages...)
			} else {
				messages = append(messages, message)
			}
		}
	}
	if reason == "" {
		return nil
	}
	return &backend.Cause{Reason: reason, Detail: dra.WithHint(strings.Join(lo.Uniq(messages), ". "))}
}
