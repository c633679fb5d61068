// Package queries reads the PromQL of the alerts and the dashboard, and says which series each query needs. It may
// import no package of this module.
package queries

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"sigs.k8s.io/yaml"
)

// These paths are relative to a folder directly under test/.
const (
	AlertsFile    = "../../charts/joiner/monitoring/alerts.yaml"
	DashboardFile = "../../charts/joiner/monitoring/dashboard.json"
)

// Query is one expression, with Grafana's variables filled in.
type Query struct {
	// Name is that of the alert, the panel or the variable.
	Name, Expr string
	// Shown are the labels that its legend or annotations print.
	Shown []string
}

type Alert struct {
	Alert, Expr         string
	Labels, Annotations map[string]string
}

var (
	annotationLabel = regexp.MustCompile(`\$labels\.(\w+)`)
	legendLabel     = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)
	labelValues     = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	variables       = strings.NewReplacer("$namespace", ".*", "$job", ".*", "$__rate_interval", "5m", "$__range", "6h")
)

// Query returns the rule's expression.
func (a Alert) Query() Query {
	q := Query{Name: a.Alert, Expr: a.Expr}
	for _, text := range a.Annotations {
		q.Shown = append(q.Shown, captures(annotationLabel, text)...)
	}
	return q
}

func Alerts(t testing.TB) []Alert {
	t.Helper()
	var alerts []Alert
	for _, group := range Read[struct{ Groups []struct{ Rules []Alert } }](t, AlertsFile).Groups {
		alerts = append(alerts, group.Rules...)
	}
	if len(alerts) == 0 {
		t.Fatalf("%s has no rules", AlertsFile)
	}
	return alerts
}

type panel struct {
	Title   string
	Targets []struct{ Expr, LegendFormat string }
	// Panels are those of a collapsed row.
	Panels []panel
}

type dashboard struct {
	Panels     []panel
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
}

// Dashboard returns the queries of the panels and of the variables.
func Dashboard(t testing.TB) []Query {
	t.Helper()
	d := Read[dashboard](t, DashboardFile)
	queries := ofPanels(d.Panels)
	if len(queries) == 0 {
		t.Fatalf("%s has no queries", DashboardFile)
	}
	for _, v := range d.Templating.List {
		if v.Type == "query" {
			queries = append(queries, Query{Name: v.Name, Expr: labelValues.ReplaceAllString(variables.Replace(v.Query), "count by ($2) ($1)")})
		}
	}
	return queries
}

func ofPanels(panels []panel) []Query {
	var queries []Query
	for _, p := range panels {
		for _, target := range p.Targets {
			queries = append(queries, Query{p.Title, variables.Replace(target.Expr), captures(legendLabel, target.LegendFormat)})
		}
		queries = slices.Concat(queries, ofPanels(p.Panels))
	}
	return queries
}

// Read decodes a YAML or JSON file.
func Read[T any](t testing.TB, file string) T {
	t.Helper()
	var value T
	data, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(data, &value)
	}
	if err != nil {
		t.Fatalf("reading %s: %v", file, err)
	}
	return value
}

func captures(pattern *regexp.Regexp, text string) []string {
	return lo.Map(pattern.FindAllStringSubmatch(text, -1), func(match []string, _ int) string { return match[1] })
}

// Tool returns the path of prometheus or promtool.
func Tool(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("PROMETHEUS_DIR")
	if dir == "" {
		t.Fatal("PROMETHEUS_DIR is not set: run make test, or set it to a folder with prometheus and promtool")
	}
	return filepath.Join(dir, name)
}

// Promtool fails the test unless promtool succeeds.
func Promtool(t testing.TB, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Tool(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// CheckRules has promtool check the text of a rule file.
func CheckRules(t testing.TB, rules []byte) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, rules, 0o600); err != nil {
		t.Fatal(err)
	}
	Promtool(t, "", "check", "rules", file)
}
