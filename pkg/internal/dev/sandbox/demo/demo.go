// Package demo tells the story of Joiner's main job, and checks each line against the cluster.
package demo

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

const gpuResource = "nvidia.com/gpu"

//go:embed pools.yaml
var pools string

// Run tells the story on the empty sandbox in dir.
func Run(ctx context.Context, dir workdir.Dir, out io.Writer) error {
	s, err := newStage(dir, out)
	if err != nil {
		return err
	}
	return s.tell(ctx, []chapter{
		{"Say what Joiner may start", s.configure},
		{"Pending pods get the cheapest machines that fit", s.scaleUp},
		{"Eight small machines cost less than one large one", s.split},
		{"A size sells out", s.fallBack},
		{"The pods go, and so do the machines", s.scaleToZero},
	})
}

func (s *stage) configure(ctx context.Context) error {
	s.say("An empty AzureNodeClass takes the cluster's settings. One NodePool is for CPUs, one for GPUs.")
	if err := s.kubectl(ctx, pools, "apply", "-f", "-"); err != nil {
		return err
	}
	if err := s.until(ctx, "the NodePools to be ready", s.poolsReady); err != nil {
		return err
	}
	if err := s.empty(ctx); err != nil {
		return err
	}
	s.say("Both NodePools are ready, and there are 0 machines.")
	return nil
}

func (s *stage) scaleUp(ctx context.Context) error {
	s.say("Pod web asks for 1 CPU. Pod train asks for 1 CPU and 1 GPU.")
	if err := s.create(ctx, cpuPod("web"), gpuPod("train")); err != nil {
		return err
	}
	if err := s.kubectl(ctx, "", "get", "pods"); err != nil {
		return err
	}
	for _, pod := range []string{"web", "train"} {
		if _, err := s.watchStart(ctx, pod); err != nil {
			return err
		}
	}
	return s.showFleet(ctx)
}

func (s *stage) fallBack(ctx context.Context) error {
	first, err := s.claimOf(ctx, "train")
	if err != nil {
		return err
	}
	soldOut := sizeOf(first)
	s.say("Azure runs out of %s, and pod tune asks for one more GPU.", soldOut)
	s.echo("joiner-sandbox fault sold-out size=" + soldOut)
	if err := s.sandbox.Inject(ctx, "sold-out", map[string]string{"size": soldOut}); err != nil {
		return err
	}
	if err := s.create(ctx, gpuPod("tune")); err != nil {
		return err
	}

	var warning *corev1.Event
	err = s.until(ctx, "a warning about "+soldOut, func(ctx context.Context) (err error) {
		warning, err = s.warningAbout(ctx, soldOut)
		return err
	})
	if err != nil {
		return err
	}
	s.say("The launch failed, and its NodeClaim says why:")
	if err := s.kubectl(ctx, "", "get", "events", "--field-selector", "type=Warning,reason="+warning.Reason); err != nil {
		return err
	}

	second, err := s.watchStart(ctx, "tune")
	if err != nil {
		return err
	}
	if sizeOf(second) == soldOut {
		return fmt.Errorf("pod tune runs on %s, which is sold out", soldOut)
	}
	s.say("Joiner fell back from %s to %s.", soldOut, sizeOf(second))
	if err := s.showFleet(ctx); err != nil {
		return err
	}
	s.echo("joiner-sandbox fault clear")
	return s.sandbox.ClearFaults(ctx)
}

func (s *stage) scaleToZero(ctx context.Context) error {
	if err := s.kubectl(ctx, "", "delete", "pods", "--all"); err != nil {
		return err
	}
	s.say("Karpenter makes sure that a node stays empty before it goes, which takes about half a minute.")
	if err := s.until(ctx, "the machines to go", s.empty); err != nil {
		return err
	}
	if err := s.kubectl(ctx, "", "get", "nodeclaims"); err != nil {
		return err
	}
	s.say("Back to 0 machines, at $0.000 an hour.")
	return nil
}

// watchStart waits for a pod to run, and says on what.
func (s *stage) watchStart(ctx context.Context, pod string) (claim *karpv1.NodeClaim, err error) {
	var price float64
	err = s.until(ctx, "pod "+pod+" to run", func(ctx context.Context) error {
		if claim, err = s.claimOf(ctx, pod); err != nil {
			return err
		}
		price, err = hourlyPrice(*claim)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.say("Pod %s is running on a new %s in %s, at $%.3f an hour.", pod, sizeOf(claim), claim.Labels[corev1.LabelTopologyZone], price)
	return claim, nil
}

// showFleet prints the pods and the claims, and what the machines cost.
func (s *stage) showFleet(ctx context.Context) error {
	var claims []karpv1.NodeClaim
	err := s.until(ctx, "one ready NodeClaim for each machine", func(ctx context.Context) (err error) {
		claims, err = s.settledClaims(ctx)
		return err
	})
	if err != nil {
		return err
	}
	price, err := hourlyPrice(claims...)
	if err != nil {
		return err
	}
	for _, kind := range []string{"pods", "nodeclaims"} {
		if err := s.kubectl(ctx, "", "get", kind); err != nil {
			return err
		}
	}
	s.say("%d machines cost $%.3f an hour.", len(claims), price)
	return nil
}

func hourlyPrice(claims ...karpv1.NodeClaim) (float64, error) {
	var total float64
	for _, claim := range claims {
		price, err := strconv.ParseFloat(claim.Annotations[v1alpha1.AnnotationHourlyPrice], 64)
		if err != nil {
			return 0, fmt.Errorf("NodeClaim %s has no price in %s: %w", claim.Name, v1alpha1.AnnotationHourlyPrice, err)
		}
		total += price
	}
	return total, nil
}

func sizeOf(claim *karpv1.NodeClaim) string { return claim.Labels[corev1.LabelInstanceTypeStable] }

func cpuPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceDefault, Name: name},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name:      name,
			Image:     "registry.k8s.io/pause:3.10",
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}},
		}}},
	}
}

func gpuPod(name string) *corev1.Pod {
	pod := cpuPod(name)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{gpuResource: resource.MustParse("1")}
	pod.Spec.Tolerations = []corev1.Toleration{{Key: gpuResource, Operator: corev1.TolerationOpExists}}
	return pod
}
