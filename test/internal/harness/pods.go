package harness

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// appLabel holds the name that a Pod or Deployment was built with.
const appLabel = "app"

// PodOption changes a Pod, or a Deployment's template.
type PodOption func(*corev1.Pod)

// Pod returns a pod in the default namespace that asks for one CPU.
func Pod(name string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceDefault, Name: name, Labels: map[string]string{appLabel: name}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{},
			Containers: []corev1.Container{{
				Name:      "main",
				Image:     "registry.k8s.io/pause:3.10",
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}},
			}},
		},
	}
	for _, option := range append([]PodOption{CPU("1")}, options...) {
		option(pod)
	}
	return pod
}

// Deployment returns a Deployment whose template is what Pod returns.
func Deployment(name string, replicas int32, options ...PodOption) *appsv1.Deployment {
	pod := Pod(name, options...)
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: name}},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations},
				Spec:       pod.Spec,
			},
		},
	}
}

// Request sets a resource's request and limit.
func Request(name corev1.ResourceName, quantity string) PodOption {
	return func(pod *corev1.Pod) {
		resources := pod.Spec.Containers[0].Resources
		resources.Requests[name], resources.Limits[name] = resource.MustParse(quantity), resource.MustParse(quantity)
	}
}

func CPU(quantity string) PodOption { return Request(corev1.ResourceCPU, quantity) }

func Memory(quantity string) PodOption { return Request(corev1.ResourceMemory, quantity) }

func GPUs(n int) PodOption { return Request("nvidia.com/gpu", strconv.Itoa(n)) }

// Select adds to the node selector.
func Select(key, value string) PodOption {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector[key] = value }
}

// InPool selects a NodePool's nodes.
func InPool(name string) PodOption { return Select(karpv1.NodePoolLabelKey, name) }

// Tolerate tolerates every taint with a key.
func Tolerate(key string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

func Annotate(key, value string) PodOption {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// OwnNode keeps the pod off the nodes of other pods with this option, by taking a host port.
func OwnNode() PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
	}
}
