package chart_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// The rules are those of the Pod Security Standard "restricted".
func TestPodIsRestricted(t *testing.T) {
	t.Parallel()
	spec := pod(t, render(t, "")).Spec
	if spec.HostNetwork || spec.HostPID || spec.HostIPC || len(spec.Volumes) > 0 {
		t.Errorf("the pod has a host namespace or a volume: %+v", spec)
	}
	wantPod := &corev1.PodSecurityContext{
		RunAsNonRoot:   new(true),
		RunAsUser:      new(int64(65532)),
		RunAsGroup:     new(int64(65532)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	if diff := cmp.Diff(wantPod, spec.SecurityContext); diff != "" {
		t.Errorf("pod (-want +got):\n%s", diff)
	}
	wantContainer := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		if diff := cmp.Diff(wantContainer, container.SecurityContext); diff != "" {
			t.Errorf("container %s (-want +got):\n%s", container.Name, diff)
		}
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				t.Errorf("port %s is a host port", port.Name)
			}
		}
	}
}

func TestControllerOutlivesAnyNode(t *testing.T) {
	t.Parallel()
	objects := render(t, "")
	deployment := only[*appsv1.Deployment](t, objects)
	spec := deployment.Spec.Template.Spec

	if got := *deployment.Spec.Replicas; got != 2 {
		t.Errorf("replicas = %d, want 2", got)
	}
	if got := only[*policyv1.PodDisruptionBudget](t, objects).Spec.MaxUnavailable.String(); got != "1" {
		t.Errorf("maxUnavailable = %s, want 1", got)
	}
	if !slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == corev1.LabelHostname && c.WhenUnsatisfiable == corev1.DoNotSchedule
	}) {
		t.Errorf("the replicas need not spread over nodes: %+v", spec.TopologySpreadConstraints)
	}
	wantTerms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: karpv1.NodePoolLabelKey, Operator: corev1.NodeSelectorOpDoesNotExist},
		{Key: v1alpha1.LabelNodeClaimUID, Operator: corev1.NodeSelectorOpDoesNotExist},
	}}}
	if diff := cmp.Diff(wantTerms, spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms); diff != "" {
		t.Errorf("the pod must keep off Joiner's nodes (-want +got):\n%s", diff)
	}
	if !slices.Contains(spec.Tolerations, corev1.Toleration{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}) {
		t.Errorf("the pod does not tolerate the system pool: %+v", spec.Tolerations)
	}
	if spec.PriorityClassName != "system-cluster-critical" {
		t.Errorf("priority class = %q", spec.PriorityClassName)
	}
}

func TestPortsAreThoseTheControllerListensOn(t *testing.T) {
	t.Parallel()
	objects := render(t, "")
	vars, container := env(t, objects), pod(t, objects).Spec.Containers[0]
	addresses := map[string]string{}
	for _, port := range container.Ports {
		addresses[port.Name] = ":" + strconv.Itoa(int(port.ContainerPort))
	}
	probe := func(p *corev1.Probe) string { return addresses[p.HTTPGet.Port.String()] + p.HTTPGet.Path }

	want := []string{vars["HEALTH_PROBE_BIND_ADDRESS"] + "/healthz", vars["HEALTH_PROBE_BIND_ADDRESS"] + "/readyz", vars["METRICS_BIND_ADDRESS"]}
	got := []string{probe(container.LivenessProbe), probe(container.ReadinessProbe), addresses[only[*corev1.Service](t, objects).Spec.Ports[0].TargetPort.String()]}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEveryReleaseNameWorks(t *testing.T) {
	longest := strings.Repeat("a", 53)
	for release, want := range map[string]string{
		"joiner":   "joiner",
		"joiner-b": "joiner-b",
		"nodes":    "joiner-nodes",
		"1.5":      "joiner-1-5",
		longest:    "joiner-" + longest,
	} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			// Unquoted, this namespace would be a number.
			objects := renderRelease(t, release, "123", required, `podLabels: {team: "007"}`)
			for _, object := range objects {
				name := object.(metav1.Object).GetName()
				if isBudgetOwner(object) {
					// A ClusterRole's name may be longer than a Service's.
					name = strings.TrimSuffix(name, "-upgrade-protection")
				}
				if problems := validation.IsDNS1035Label(name); name != want || len(problems) > 0 {
					t.Errorf("%T is named %q, want %q %v", object, name, want, problems)
				}
			}
			pod := pod(t, objects)
			if pod.Spec.ServiceAccountName != want || pod.Labels["team"] != "007" {
				t.Errorf("service account = %q, labels = %v", pod.Spec.ServiceAccountName, pod.Labels)
			}
			for kind, selector := range map[string]map[string]string{
				"Deployment":          only[*appsv1.Deployment](t, objects).Spec.Selector.MatchLabels,
				"Service":             only[*corev1.Service](t, objects).Spec.Selector,
				"PodDisruptionBudget": only[*policyv1.PodDisruptionBudget](t, objects).Spec.Selector.MatchLabels,
			} {
				if len(selector) == 0 || !labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
					t.Errorf("the %s selects %v, and the pod has %v", kind, selector, pod.Labels)
				}
			}
		})
	}
}
