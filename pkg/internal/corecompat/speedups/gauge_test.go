package speedups

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/awslabs/operatorpkg/metrics"
	"github.com/awslabs/operatorpkg/status"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

var gaugeKeys = []string{"type", status.MetricLabelName, "reason"}

func newGauge() (metrics.GaugeMetric, *prometheus.Registry) {
	registry := prometheus.NewRegistry()
	labels := lo.Map(gaugeKeys, func(key string, _ int) metrics.Label { return metrics.Label{Name: key} })
	return metrics.NewPrometheusGauge(registry, prometheus.GaugeOpts{Name: "gauge"}, labels, metrics.GA), registry
}

func scrape(registry *prometheus.Registry) (lines []string) {
	for _, family := range lo.Must(registry.Gather()) {
		for _, metric := range family.GetMetric() {
			lines = append(lines, metric.String())
		}
	}
	return lines
}

func TestAnIndexedGaugeShowsWhatAPlainOneDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(keys []string) map[string]string {
		return lo.SliceToMap(keys, func(key string) (string, string) { return key, []string{"", "a", "b"}[random.IntN(3)] })
	}
	plain, want := newGauge()
	inner, got := newGauge()
	indexed := indexGauge(inner)

	for step := range 3000 {
		all := draw(gaugeKeys)
		some := draw(lo.Filter(append([]string{"unknown"}, gaugeKeys...), func(string, int) bool { return random.IntN(2) == 0 }))
		move := random.IntN(100)
		for _, gauge := range []metrics.GaugeMetric{plain, indexed} {
			switch {
			case move < 70:
				gauge.Set(float64(step), all)
			case move < 80:
				gauge.Delete(all)
			case move < 85:
				gauge.Delete(some)
			case move < 99:
				gauge.DeletePartialMatch(some)
			default:
				gauge.Reset()
			}
		}
		shown := scrape(got)
		if got, want := strings.Join(shown, "\n"), strings.Join(scrape(want), "\n"); got != want {
			t.Fatalf("step %d, move %d with %v or %v, left\n%s\nand not\n%s", step, move, all, some, got, want)
		}
		if kept := lo.Values(indexed.byName); len(lo.Flatten(kept)) != len(shown) || lo.ContainsBy(kept, func(s []series) bool { return len(s) == 0 }) {
			t.Fatalf("after step %d the index is %v, for %d series", step, indexed.byName, len(shown))
		}
	}
}

func TestTheGaugesOfClaimsAndNodesAreIndexed(t *testing.T) {
	claims, nodes := statusControllers()
	IndexClaimGauges(claims)
	IndexNodeGauges(nodes)
	for i, gauge := range []metrics.GaugeMetric{
		status.ConditionCount, status.ConditionCurrentStatusSeconds,
		claims.ConditionCount, claims.ConditionCurrentStatusSeconds,
		nodes.ConditionCount, nodes.ConditionCurrentStatusSeconds,
	} {
		if _, indexed := gauge.(*indexedGauge); !indexed {
			t.Errorf("gauge %d is a %T", i, gauge)
		}
	}
}

// statusControllers can be made only once, since they register their metrics.
var statusControllers = sync.OnceValues(func() (*status.Controller[*karpv1.NodeClaim], *status.GenericObjectController[*corev1.Node]) {
	return status.NewController[*karpv1.NodeClaim](nil, nil), status.NewGenericObjectController[*corev1.Node](nil, nil)
})

// BenchmarkConditionChange replaces one series among those of 5,000 claims.
func BenchmarkConditionChange(b *testing.B) {
	for _, kind := range []string{"plain", "indexed"} {
		b.Run(kind, func(b *testing.B) {
			gauge, _ := newGauge()
			if kind == "indexed" {
				gauge = indexGauge(gauge)
			}
			var last map[string]string
			for i := range 5 * 5000 {
				last = map[string]string{status.MetricLabelName: fmt.Sprint(i / 5), "type": fmt.Sprint(i % 5), "reason": ""}
				gauge.Set(1, last)
			}
			for b.Loop() {
				gauge.DeletePartialMatch(last)
				gauge.Set(1, last)
			}
		})
	}
}
