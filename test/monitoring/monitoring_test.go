// Package monitoring_test checks the alerts and the dashboard with the real promtool. It may import only test/internal.
package monitoring_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/test/internal/queries"
)

const alertTests = "alerts_test.yaml"

func TestAlertsPassTheirTests(t *testing.T) {
	queries.Promtool(t, "", "check", "rules", queries.AlertsFile)
	queries.Promtool(t, "", "test", "rules", alertTests)
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	type check struct {
		Expr    string
		Samples []struct{} `json:"exp_samples"`
	}
	type test struct {
		Checks []check `json:"promql_expr_test"`
	}
	var checks []check
	for _, test := range queries.Read[struct{ Tests []test }](t, alertTests).Tests {
		checks = append(checks, test.Checks...)
	}
	manual, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}

	for _, alert := range queries.Alerts(t) {
		expr := fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing"}`, alert.Alert)
		for _, fires := range []bool{true, false} {
			if !slices.ContainsFunc(checks, func(c check) bool { return c.Expr == expr && (len(c.Samples) > 0) == fires }) {
				t.Errorf("%s has no test in which firing is %t", alert.Alert, fires)
			}
		}
		if slices.Contains([]string{alert.Labels["severity"], alert.Annotations["summary"], alert.Annotations["remedy"]}, "") {
			t.Errorf("%s needs a severity, a summary and a remedy", alert.Alert)
		}
		if !strings.Contains(string(manual), "`"+alert.Alert+"`") {
			t.Errorf("docs/monitoring.md lacks %s", alert.Alert)
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range queries.Dashboard(t) {
		if strings.Contains(q.Expr, "$") {
			t.Errorf("%s has an unknown variable: %s", q.Name, q.Expr)
		}
		rules += fmt.Sprintf("  - {record: query%d, expr: %q, labels: {panel: %q}}\n", i, q.Expr, q.Name)
	}
	queries.CheckRules(t, []byte(rules))
}

func TestShownLabelsSurviveTheGrouping(t *testing.T) {
	all := queries.Dashboard(t)
	for _, alert := range queries.Alerts(t) {
		all = append(all, alert.Query())
	}
	for _, q := range all {
		for _, label := range q.Shown {
			if !slices.Contains(q.Grouped(), label) {
				t.Errorf("%s shows the label %s, which its query drops", q.Name, label)
			}
		}
	}
}
