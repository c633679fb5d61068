package harness

import (
	"fmt"
	"io"
	"net/http"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"
)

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
