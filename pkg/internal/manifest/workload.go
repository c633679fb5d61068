package manifest

import (
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Workload is an object that stands for a number of like pods.
type Workload struct {
	client.Object
	Kind string
	// Source is "file:line".
	Source string
	// Template has the defaults that the API server gives a pod.
	Template corev1.PodTemplateSpec
	// Pods is how many run at once.
	Pods int
	// Unscaled means that the object leaves its replicas to the default, or to an autoscaler.
	Unscaled bool
	// Idle, if set, says why no pod of it would be scheduled. It completes a sentence that begins with the workload's name.
	Idle string
}

// WorkloadOf returns false for other kinds, and for a DaemonSet, whose pods start no machine.
func WorkloadOf(obj client.Object) (Workload, bool) {
	w := Workload{Object: obj}
	scaled := func(kind string, template corev1.PodTemplateSpec, replicas *int32) {
		w.Kind, w.Template, w.Pods, w.Unscaled = kind, template, int(lo.FromPtrOr(replicas, 1)), replicas == nil
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		w.Kind, w.Template, w.Pods = "Pod", corev1.PodTemplateSpec{ObjectMeta: obj.ObjectMeta, Spec: obj.Spec}, 1
	case *appsv1.Deployment:
		scaled("Deployment", obj.Spec.Template, obj.Spec.Replicas)
		w.Idle = lo.Ternary(obj.Spec.Paused, "is paused", "")
	case *appsv1.ReplicaSet:
		scaled("ReplicaSet", obj.Spec.Template, obj.Spec.Replicas)
	case *appsv1.StatefulSet:
		scaled("StatefulSet", obj.Spec.Template, obj.Spec.Replicas)
	case *batchv1.Job:
		parallelism := lo.FromPtrOr(obj.Spec.Parallelism, 1)
		w.Kind, w.Template, w.Pods = "Job", obj.Spec.Template, int(min(parallelism, lo.FromPtrOr(obj.Spec.Completions, parallelism)))
		w.Idle = lo.Ternary(lo.FromPtr(obj.Spec.Suspend), "is suspended", "")
	default:
		return w, false
	}
	w.Template = *w.Template.DeepCopy()
	setDefaults(&w.Template.Spec)
	switch spec := w.Template.Spec; {
	case spec.NodeName != "":
		w.Idle = "names its node"
	case len(spec.SchedulingGates) > 0:
		w.Idle = "has a scheduling gate"
	}
	if w.Idle != "" {
		w.Pods = 0
	}
	return w, true
}

// setDefaults does what the API server does to a pod, as far as a scheduler can tell.
func setDefaults(spec *corev1.PodSpec) {
	for _, c := range slices.Concat(lo.ToSlicePtr(spec.InitContainers), lo.ToSlicePtr(spec.Containers)) {
		c.Resources.Requests = lo.Assign(c.Resources.Limits, c.Resources.Requests)
		for _, port := range lo.ToSlicePtr(c.Ports) {
			port.Protocol = lo.CoalesceOrEmpty(port.Protocol, corev1.ProtocolTCP)
			if spec.HostNetwork && port.HostPort == 0 {
				port.HostPort = port.ContainerPort
			}
		}
	}
	if whole := spec.Resources; whole != nil {
		// A limit on the whole pod is its request only where no container has one.
		asked := resourcehelper.AggregateContainerRequests(&corev1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
		whole.Requests = lo.Assign(lo.OmitByKeys(whole.Limits, lo.Keys(asked)), whole.Requests)
	}
}

// setDeviceDefaults makes a request without a count ask for one device.
func setDeviceDefaults(requests []resourcev1.DeviceRequest) {
	for _, request := range requests {
		if request.Exactly != nil {
			request.Exactly.Count = max(request.Exactly.Count, 1)
		}
		for _, option := range lo.ToSlicePtr(request.FirstAvailable) {
			option.Count = max(option.Count, 1)
		}
	}
}
