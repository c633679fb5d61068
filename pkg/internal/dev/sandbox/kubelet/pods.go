package kubelet

import (
	"context"
	_ "embed"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	podstages "sigs.k8s.io/kwok/kustomize/stage/pod/fast"
	"sigs.k8s.io/kwok/pkg/apis/internalversion"
	kwokv1alpha1 "sigs.k8s.io/kwok/pkg/apis/v1alpha1"
	"sigs.k8s.io/kwok/pkg/config/resources"
	kwok "sigs.k8s.io/kwok/pkg/kwok/controllers"
	"sigs.k8s.io/kwok/pkg/utils/informer"
	"sigs.k8s.io/kwok/pkg/utils/lifecycle"
	"sigs.k8s.io/yaml"
)

//go:embed stages.yaml
var ownStages string

// startPods starts kwok's pod controller, which moves pods through their phases. kwok ignores whether a node is
// Ready, so this function sends it only the pods that a real kubelet would act on.
func startPods(ctx context.Context, kube kubernetes.Interface, nodes coreinformers.NodeInformer, pods cache.SharedIndexInformer) error {
	stages, err := podLifecycle()
	if err != nil {
		return err
	}
	known := nodeGetter{nodes.Lister()}
	controller, err := kwok.NewPodController(kwok.PodControllerConfig{
		TypedClient:          kube,
		NodeCacheGetter:      known,
		NodeGetFunc:          func(string) (*kwok.NodeInfo, bool) { return nil, true },
		CIDR:                 "10.244.0.0/16",
		Lifecycle:            resources.NewStaticGetter(stages),
		PlayStageParallelism: 4,
	})
	if err != nil {
		return err
	}

	events := make(chan informer.Event[*corev1.Pod])
	send := func(t informer.EventType, pod *corev1.Pod) {
		select {
		case events <- informer.Event[*corev1.Pod]{Type: t, Object: pod}:
		case <-ctx.Done():
		}
	}
	podChanged := func(object any) {
		pod := object.(*corev1.Pod)
		if node, _ := known.Get(pod.Spec.NodeName); kubeletActsOn(pod, node) {
			send(informer.Modified, pod)
		}
	}
	nodeTurnedReady := func(object any) {
		for _, pod := range podsOn(pods.GetIndexer(), object.(*corev1.Node).Name) {
			podChanged(pod)
		}
	}
	_, podsErr := pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    podChanged,
		UpdateFunc: func(_, object any) { podChanged(object) },
		DeleteFunc: func(object any) {
			if pod, ok := object.(*corev1.Pod); ok {
				send(informer.Deleted, pod)
			}
		},
	})
	_, nodesErr := nodes.Informer().AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: func(object any) bool {
			node, ok := object.(*corev1.Node)
			return ok && isReady(node)
		},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: nodeTurnedReady},
	})
	return errors.Join(podsErr, nodesErr, controller.Start(ctx, events))
}

// kubeletActsOn reports whether a kubelet would start or stop the pod. node is nil if the pod has no Node.
func kubeletActsOn(pod *corev1.Pod, node *corev1.Node) bool {
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		// A pod with a grace period of zero is already being removed. kwok deletes by name, so it could delete the pod of
		// the same name that a StatefulSet creates next.
		return *grace > 0
	}
	// Tests that were written for kwok, such as core's, use this label to ask for a pod that never turns Ready.
	return node != nil && isReady(node) && pod.Labels["kwok.x-k8s.io/stage"] != "unhealthy"
}

// podLifecycle returns the stages in stages.yaml, and kwok's stage that starts pods. kwok's other stages would end every Job at once.
func podLifecycle() (lifecycle.Lifecycle, error) {
	var stages []*internalversion.Stage
	for _, document := range append(strings.Split(ownStages, "\n---\n"), podstages.DefaultPodReady) {
		var versioned kwokv1alpha1.Stage
		if err := yaml.UnmarshalStrict([]byte(document), &versioned); err != nil {
			return nil, err
		}
		stage, err := internalversion.ConvertToInternalStage(&versioned)
		if err != nil {
			return nil, err
		}
		for _, step := range stage.Spec.Steps {
			if step.Patch != nil {
				// The default, a merge patch, drops the conditions that others wrote, such as PodScheduled.
				step.Patch.Type = new(internalversion.StagePatchTypeStrategicMergePatch)
			}
		}
		stages = append(stages, stage)
	}
	return lifecycle.NewLifecycle(stages)
}

// nodeGetter adapts a node lister to the interface that kwok wants.
type nodeGetter struct{ lister corelisters.NodeLister }

func (g nodeGetter) Get(name string) (*corev1.Node, bool) {
	node, err := g.lister.Get(name)
	return node, err == nil
}

func (g nodeGetter) GetWithNamespace(name, _ string) (*corev1.Node, bool) { return g.Get(name) }

func (g nodeGetter) List() []*corev1.Node {
	nodes, _ := g.lister.List(labels.Everything()) // Listing from a cache cannot fail.
	return nodes
}
