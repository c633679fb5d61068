package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// cpu returns the CPU seconds so far of the controller, and of the supervisor with its other children.
func (tr *track) cpu() (controller, sandbox float64) {
	supervisor := tr.Status().PID
	processes, err := procfs.AllProcs()
	check(tr.t, err)
	for _, p := range processes {
		switch stat, err := p.Stat(); {
		case p.PID == tr.controller:
			check(tr.t, err)
			controller = stat.CPUTime()
		case err == nil && (p.PID == supervisor || stat.PPID == supervisor):
			sandbox += stat.CPUTime()
		}
	}
	return controller, sandbox
}

// peakMiB is the most that the controller has had resident since it started.
func (tr *track) peakMiB() float64 {
	p, err := procfs.NewProc(tr.controller)
	check(tr.t, err)
	status, err := p.NewStatus()
	check(tr.t, err)
	check(tr.t, h.Expect(status.VmHWM > 0, "the controller, process %d, has ended", tr.controller))
	return float64(status.VmHWM) / (1 << 20)
}

// apiWrites counts the controller's requests so far to the Kubernetes API, reads aside.
func (tr *track) apiWrites() (writes float64) {
	exposition, err := get(tr.metricsURL)
	check(tr.t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(exposition))
	check(tr.t, err)
	// The kwok provider uses core's operator, which exports client-go's request counter under another name.
	for _, m := range cmp.Or(families["client_go_request_total"], families["rest_client_requests_total"]).GetMetric() {
		if !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetValue() == http.MethodGet }) {
			writes += m.GetCounter().GetValue()
		}
	}
	check(tr.t, h.Expect(writes > 0, "the metrics show no write, not even of the Lease"))
	return writes
}

func get(url string) ([]byte, error) {
	resp, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
