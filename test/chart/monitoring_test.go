package chart_test

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/test/internal/queries"
)

// monitoringObject is any object of the chart. The Prometheus Operator's types are not among the dependencies.
type monitoringObject struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Spec     json.RawMessage
	Data     map[string]string
}

func renderByKind(t *testing.T, values string) map[string]monitoringObject {
	t.Helper()
	out, err := template(t, "gpu.prod", "scaling", required, values)
	if err != nil {
		t.Fatal(err)
	}
	objects := map[string]monitoringObject{}
	for document := range strings.SplitSeq(string(out), "\n---\n") {
		object := unmarshalAs[monitoringObject](t, []byte(document))
		objects[object.Kind] = object
	}
	return objects
}

func unmarshalAs[T any](t *testing.T, data []byte) T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal(data, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestMonitoringIsOffByDefault(t *testing.T) {
	objects := renderByKind(t, "{}")
	if objects["ServiceMonitor"].Kind+objects["PrometheusRule"].Kind+objects["ConfigMap"].Data["joiner.json"] != "" {
		t.Error("the chart has monitoring objects that nobody asked for")
	}
}

func TestServiceMonitorFindsTheService(t *testing.T) {
	objects := renderByKind(t, `monitoring: {serviceMonitor: {enabled: true, interval: 1m, labels: {release: "1", app.kubernetes.io/name: other}}}`)
	service, monitor := objects["Service"], objects["ServiceMonitor"]
	spec := unmarshalAs[struct {
		Selector  metav1.LabelSelector
		Endpoints []struct{ Port, Interval string }
	}](t, monitor.Spec)
	if selector := labels.SelectorFromSet(spec.Selector.MatchLabels); selector.Empty() || !selector.Matches(labels.Set(service.Metadata.Labels)) {
		t.Errorf("%s does not select the Service", selector)
	}
	if got := spec.Endpoints[0]; got.Port != unmarshalAs[corev1.ServiceSpec](t, service.Spec).Ports[0].Name || got.Interval != "1m" {
		t.Errorf("the endpoint is %+v", got)
	}
	want := labels.Merge(service.Metadata.Labels, labels.Set{"release": "1"})
	if got := monitor.Metadata; !maps.Equal(got.Labels, want) || got.Namespace != "scaling" {
		t.Errorf("the metadata is %+v, want the labels %v", got, want)
	}
}

func TestPrometheusRuleHasTheAlerts(t *testing.T) {
	for values, selector := range map[string]string{
		`monitoring: {prometheusRule: {enabled: true}}`:                                  `{job!=""`,
		`monitoring: {prometheusRule: {enabled: true}, serviceMonitor: {enabled: true}}`: `{namespace="scaling", job="joiner-gpu-prod"`,
	} {
		spec := renderByKind(t, values)["PrometheusRule"].Spec
		queries.CheckRules(t, spec)
		rules := unmarshalAs[struct {
			Groups []struct{ Rules []queries.Alert }
		}](t, spec).Groups[0].Rules
		source := queries.Alerts(t)
		if len(rules) != len(source) {
			t.Fatalf("got %d rules, want %d", len(rules), len(source))
		}
		for i, rule := range rules {
			if strings.Count(rule.Expr, selector) != strings.Count(rule.Expr, "joiner_") || !maps.Equal(rule.Annotations, source[i].Annotations) {
				t.Errorf("got %+v, want its source's annotations, and %s on every metric", rule, selector)
			}
		}
	}
}

func TestDashboardConfigMapHasTheDashboard(t *testing.T) {
	source, err := os.ReadFile(queries.DashboardFile)
	if err != nil {
		t.Fatal(err)
	}
	for given, want := range map[string]string{`{}`: "1", `{grafana_dashboard: "true"}`: "true"} {
		got := only[*corev1.ConfigMap](t, render(t, `monitoring: {dashboard: {enabled: true, labels: `+given+`}}`))
		if got.Data["joiner.json"] != string(source) || got.Labels["grafana_dashboard"] != want {
			t.Errorf("with the labels %s, got %v, or another dashboard", given, got.Labels)
		}
	}
}
