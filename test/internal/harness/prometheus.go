package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"
)

var listening = regexp.MustCompile(`msg="Listening on".* address=(\S+)\s`)

// Prometheus is a real server that scrapes a sandbox's controller.
type Prometheus struct{ address string }

// StartPrometheus runs the binary until the test ends. The target has the labels that a ServiceMonitor gives it.
func (s *Sandbox) StartPrometheus(binary string) Prometheus {
	s.t.Helper()
	dir, controller := s.t.TempDir(), s.Status().Controller
	target, err := url.Parse(controller.MetricsURL)
	s.must(err)
	config := fmt.Sprintf(`scrape_configs: [{job_name: joiner, scrape_interval: 3s, static_configs: [{targets: [%q], labels: {namespace: %q}}]}]`,
		target.Host, controller.Namespace)
	s.must(os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	s.must(err)
	defer log.Close()

	// As in DownAtEnd, a shell stops the server when its pipe closes, which also happens if the test's process dies.
	server := exec.Command("sh", "-c", `"$0" "$@" & read -r _; kill $!; wait`, binary,
		"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	server.Dir, server.Stderr = dir, log
	pipe, err := server.StdinPipe()
	s.must(err)
	s.must(server.Start())
	s.t.Cleanup(func() {
		_ = pipe.Close()
		_ = server.Wait()
	})

	var p Prometheus
	s.Eventually("Prometheus listens", time.Minute, func() error {
		text, err := os.ReadFile(log.Name())
		if match := listening.FindSubmatch(text); match != nil {
			p.address = string(match[1])
		}
		return Expect(p.address != "", "its log (%v) is:\n%s", err, text)
	})
	return p
}

// Answers returns an error unless the query gives at least one series now.
func (p Prometheus) Answers(query string) error {
	resp, err := (&http.Client{Timeout: 30 * time.Second}).PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return fmt.Errorf("reading the answer (%s), %w", resp.Status, err)
	}
	return Expect(len(reply.Data.Result) > 0, "%s gives no series %s", query, reply.Error)
}

// Metric sums the controller's series that have a name and some labels, each written key=value.
// A histogram or summary gives its count. It is an error if no series matches.
func (s *Sandbox) Metric(name string, labels ...string) (float64, error) {
	s.t.Helper()
	resp, err := (&http.Client{Timeout: 30 * time.Second}).Get(s.Status().Controller.MetricsURL)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	return sumSeries(resp.Body, name, labels)
}

func sumSeries(exposition io.Reader, name string, labels []string) (float64, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(exposition)
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for _, m := range families[name].GetMetric() {
		pairs := lo.Map(m.GetLabel(), func(l *dto.LabelPair, _ int) string { return l.GetName() + "=" + l.GetValue() })
		if lo.Every(pairs, labels) {
			found = true
			// Only one of these is set.
			sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetUntyped().GetValue() +
				float64(m.GetHistogram().GetSampleCount()+m.GetSummary().GetSampleCount())
		}
	}
	if !found {
		return 0, fmt.Errorf("there is no series %s%v", name, labels)
	}
	return sum, nil
}
