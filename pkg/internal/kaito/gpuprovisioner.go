package kaito

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

const (
	gpuProvisioner = "gpu-provisioner"
	// ProgramField is the index of pods that IndexProgram fills.
	ProgramField = "joiner.program"
	// stuckAfter is how long past its grace period a deleted pod still counts. A pod that stays longer is on a dead node.
	stuckAfter = time.Minute
)

// IndexProgram picks out gpu-provisioner's pods: by their image, their chart's label or their Deployment's name.
func IndexProgram(o client.Object) []string {
	pod := o.(*corev1.Pod)
	hasImage := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		repository, _, _ := strings.Cut(c.Image, "@")
		name, _, _ := strings.Cut(path.Base(repository), ":")
		return name == gpuProvisioner
	})
	ofDeployment := pod.GenerateName == gpuProvisioner+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]+"-"
	if !podutils.IsTerminal(pod) && (hasImage || ofDeployment || pod.Labels["app.kubernetes.io/name"] == gpuProvisioner) {
		return []string{gpuProvisioner}
	}
	return nil
}

// GPUProvisionerReady reports whether gpu-provisioner has a Ready pod. It is false if the pods cannot be read, so at worst more claims are reported as unserved.
// It looks at every pod, since the cache has no index for this while --kaito is off.
func GPUProvisionerReady(ctx context.Context, c client.Reader) bool {
	var pods corev1.PodList
	return c.List(ctx, &pods, client.UnsafeDisableDeepCopy) == nil && slices.ContainsFunc(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod) bool {
		return len(IndexProgram(pod)) > 0 && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
}

// GPUProvisioner tells whether gpu-provisioner runs in the cluster. It asks the cache on every
// call, so that the answer is right from the first claim that a new leader looks at.
type GPUProvisioner struct {
	// Pods must have the index ProgramField.
	Pods  client.Reader
	Clock clock.PassiveClock
	// Linger is how long gpu-provisioner still counts as running after its last pod has gone, so that a restart causes no handover.
	Linger time.Duration

	mu   sync.Mutex
	pod  string
	seen time.Time
}

// Running reports whether gpu-provisioner runs, or is about to.
func (g *GPUProvisioner) Running() bool {
	pod, _ := g.lastSeen()
	return pod != ""
}

// lastSeen returns the name of one of gpu-provisioner's pods while it counts as running, and the last time at which such a pod was seen.
func (g *GPUProvisioner) lastSeen() (pod string, seen time.Time) {
	var pods corev1.PodList
	// A list from the cache fails only before the manager starts and after it stops.
	_ = g.Pods.List(context.Background(), &pods, client.MatchingFields{ProgramField: gpuProvisioner}, client.UnsafeDisableDeepCopy)
	var names []string
	for i := range pods.Items {
		if p := &pods.Items[i]; p.DeletionTimestamp.IsZero() || g.Clock.Since(p.DeletionTimestamp.Time) < stuckAfter {
			names = append(names, p.Namespace+"/"+p.Name)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(names) > 0 {
		g.pod, g.seen = lo.Min(names), g.Clock.Now()
	} else if g.Clock.Since(g.seen) >= g.Linger {
		g.pod = ""
	}
	return g.pod, g.seen
}
