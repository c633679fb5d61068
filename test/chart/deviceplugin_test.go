package chart_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

func TestDevicePluginIsOptional(t *testing.T) {
	for name, tc := range map[string]struct {
		values string
		want   []string
	}{
		"default":             {"", nil},
		"enabled":             {"devicePlugin: {enabled: true}", []string{"ConfigMap in joiner", "DaemonSet in joiner"}},
		"for the operator":    {"devicePlugin: {configNamespaces: [gpu-operator]}", []string{"ConfigMap in gpu-operator"}},
		"own namespace twice": {"devicePlugin: {enabled: true, configNamespaces: [joiner]}", []string{"ConfigMap in joiner", "DaemonSet in joiner"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got []string
			for _, object := range render(t, tc.values) {
				switch o := object.(type) {
				case *corev1.ConfigMap:
					got = append(got, "ConfigMap in "+o.Namespace)
				case *appsv1.DaemonSet:
					got = append(got, "DaemonSet in "+o.Namespace)
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestDevicePluginKeepsToItself(t *testing.T) {
	t.Parallel()
	objects := render(t, "devicePlugin: {enabled: true}")
	plugin := only[*appsv1.DaemonSet](t, objects).Spec.Template
	if got := plugin.Spec.NodeSelector[v1alpha1.LabelGPUPlugin]; got != v1alpha1.GPUPluginExternal {
		t.Errorf("it selects nodes whose plug-in is %q", got)
	}
	for _, selector := range []map[string]string{
		only[*corev1.Service](t, objects).Spec.Selector,
		only[*policyv1.PodDisruptionBudget](t, objects).Spec.Selector.MatchLabels,
	} {
		if labels.SelectorFromSet(selector).Matches(labels.Set(plugin.Labels)) {
			t.Errorf("the controller's selector %v matches the plug-in", selector)
		}
	}
	if plugin.Spec.ServiceAccountName == pod(t, objects).Spec.ServiceAccountName {
		t.Error("the plug-in has the controller's rights")
	}
}

func TestDevicePluginHasAConfigForEveryValidClass(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../charts/joiner/crds/joiner.dev_azurenodeclasses.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &crd); err != nil {
		t.Fatal(err)
	}
	slices := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["gpu"].Properties["sharing"].Properties["timeSlices"]
	want := map[string]string{"default": `{"version":"v1"}`, "mig-single": `{"flags":{"migStrategy":"single"},"version":"v1"}`}
	for n := *slices.Minimum; n <= *slices.Maximum; n++ {
		want[fmt.Sprint("time-slices-", n)] = fmt.Sprintf(`{"sharing":{"timeSlicing":{"resources":[{"name":"nvidia.com/gpu","replicas":%v}]}},"version":"v1"}`, n)
	}
	got := map[string]string{}
	for name, config := range only[*corev1.ConfigMap](t, render(t, "devicePlugin: {enabled: true}")).Data {
		asJSON, err := yaml.YAMLToJSON([]byte(config))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got[name] = string(asJSON)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
