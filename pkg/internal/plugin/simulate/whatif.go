// Package simulate works out which machines some manifests would start.
//
// It copies a cluster into memory (read.go, store.go), applies the manifests to the copy (apply.go, disks.go, pods.go), and runs
// the controller's rounds there: core's scheduler, the fleet planner and the choice of an offering (rounds.go).
// It reads the real cluster once, and has no means to write to it.
package simulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/joiner-dev/joiner/pkg/internal/planning/daemons"
	"github.com/joiner-dev/joiner/pkg/internal/planning/pending"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/manifest"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// Question is what to plan, and where.
type Question struct {
	Manifests *manifest.Set
	// Cluster is nil for an empty one, with the built-in list prices.
	Cluster *Cluster
	// TolerateExtendedResources does what the admission plug-in ExtendedResourceToleration does.
	TolerateExtendedResources bool
	Clock                     clock.Clock
}

// Cluster is a real one at one time. Plan takes its objects over, and changes them.
type Cluster struct {
	Snapshot *snapshot.Snapshot
	Objects  []client.Object
	// Daemons is what the controller has learned about DaemonSets.
	Daemons daemons.Lessons
}

// Answer is what applying the manifests would bring about.
type Answer struct {
	Machines  []Machine
	Workloads []Workload
	// Notes say what was assumed, or left out.
	Notes []string
}

// Machine is one that would start.
type Machine struct {
	NodePool     string `json:"nodePool"`
	Size         string `json:"size"`
	CapacityType string `json:"capacityType"`
	// Zone is empty where the launch may pick one.
	Zone      string `json:"zone,omitempty"`
	CPUs      int64  `json:"cpus"`
	MemoryMiB int64  `json:"memoryMiB"`
	GPUs      int64  `json:"gpus"`
	GPUName   string `json:"gpuName,omitempty"`
	// HourlyPrice is in US dollars, and zero if there is none.
	HourlyPrice float64 `json:"hourlyPrice,omitempty"`
	// Pods counts those of the manifests, by "kind/namespace/name".
	Pods map[string]int `json:"pods,omitempty"`
}

// Workload says what becomes of one's pods. For a static NodePool, it counts machines.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Source    string `json:"source,omitempty"`
	// Pods is the sum of the four that follow.
	Pods            int `json:"pods"`
	Running         int `json:"running"`
	OnExistingNodes int `json:"onExistingNodes"`
	OnNewMachines   int `json:"onNewMachines"`
	Unplaced        int `json:"unplaced"`
	// Held means that it is paused, suspended or gated, so that its pods are left out.
	Held bool `json:"held,omitempty"`
	// Reasons say why some are unplaced.
	Reasons []string `json:"reasons,omitempty"`
}

// Plan answers the question.
func Plan(ctx context.Context, q Question) (*Answer, error) {
	w, err := newWorld(q)
	if err != nil {
		return nil, err
	}
	settings := &options.Options{CPURequests: 1000}
	w.catalog.Settings.Apply(settings)
	if settings.FeatureGates.CapacityBuffer {
		settings.FeatureGates.CapacityBuffer = false
		w.note("the room that CapacityBuffers keep counts as free, and the machines that would restore it are left out")
	}
	if w.catalog.Settings.SchedulerConfig {
		w.note("the scheduler's default spread constraints are left out, and may take more machines")
	}
	ctx = options.ToContext(log.IntoContext(ctx, logr.Discard()), settings)
	if err := w.start(ctx); err != nil {
		return nil, err
	}

	static, err := w.fillStaticPools(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.serveWaitingPods(ctx); err != nil {
		return nil, err
	}
	for _, load := range w.workloads {
		for _, pod := range load.pods {
			pending.TranslatePlatformLabels(&pod.Spec)
			w.store.put(pod)
		}
	}
	if err := w.settle(ctx); err != nil {
		return nil, err
	}

	answer := &Answer{Workloads: static}
	for _, load := range w.workloads {
		answer.Workloads = append(answer.Workloads, w.account(ctx, load))
	}
	for _, m := range w.machines {
		answer.Machines = append(answer.Machines, *m)
	}
	slices.SortFunc(answer.Machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(a.NodePool, b.NodePool), cmp.Compare(b.HourlyPrice, a.HourlyPrice), cmp.Compare(a.Size, b.Size),
			cmp.Compare(a.CapacityType, b.CapacityType), cmp.Compare(a.Zone, b.Zone), cmp.Compare(fmt.Sprint(a.Pods), fmt.Sprint(b.Pods)))
	})
	answer.Notes = w.notes
	return answer, nil
}

// serveWaitingPods gives the pods that are pending already their room first, at no cost to the manifests.
func (w *world) serveWaitingPods(ctx context.Context) error {
	own := w.machines
	w.machines = map[string]*Machine{}
	if err := w.settle(ctx); err != nil {
		return err
	}
	if len(w.machines) > 0 {
		w.note("pods that are pending already need new machines (%d), which count as existing nodes", len(w.machines))
	}
	w.machines = own
	return nil
}

func (w *world) account(ctx context.Context, load *workload) Workload {
	result := Workload{
		Kind: load.Kind, Namespace: load.GetNamespace(), Name: load.GetName(), Source: load.Source,
		Pods: load.running + len(load.pods), Running: load.running, Held: load.Held,
	}
	var unplaced *corev1.Pod
	for _, pod := range load.pods {
		node, placed := w.placed[pod.UID]
		switch m := w.machines[node]; {
		case !placed:
			result.Unplaced++
			unplaced = cmp.Or(unplaced, pod)
		case m == nil:
			result.OnExistingNodes++
		default:
			result.OnNewMachines++
			m.Pods[result.Kind+"/"+result.Namespace+"/"+result.Name]++
		}
	}
	if unplaced != nil {
		result.Reasons = w.whyUnplaced(ctx, unplaced)
	}
	return result
}
