package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/joiner-dev/joiner/pkg/internal/controller/metrics"
	_ "github.com/joiner-dev/joiner/pkg/operator" // Links every package that registers a metric.
)

// description matches a Desc's String, which is the only way to its fields.
var description = regexp.MustCompile(`^Desc\{fqName: "(\w+)", help: (".*"), constLabels: \{\}, variableLabels: \{(.*)\}\}$`)

func metricsTable(p *page) error {
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		crmetrics.Registry.(prometheus.Collector).Describe(descs)
		// The controller registers these two once it has a cluster.
		new(metrics.Collector).Describe(descs)
		metrics.NewLaunches(nil, nil).Describe(descs)
	}()
	var own []string
	for desc := range descs {
		if strings.Contains(desc.String(), `fqName: "joiner_`) {
			own = append(own, desc.String())
		}
	}
	slices.Sort(own)

	p.block("Joiner's own, beside Karpenter's and controller-runtime's. [Monitoring](../monitoring.md) says how to read them.")
	p.table("Metric", "Type", "Labels", "Meaning")
	for _, desc := range own {
		m := description.FindStringSubmatch(desc)
		if m == nil {
			return fmt.Errorf("cannot read %s", desc)
		}
		help, err := strconv.Unquote(m[2])
		if err != nil {
			return fmt.Errorf("reading the help of %s, %w", m[1], err)
		}
		p.row(code(m[1]), typeOf(m[1]), code(strings.Split(m[3], ",")...), prose(help))
	}
	return nil
}

// typeOf goes by the name, since a Desc has no type. An end-to-end test holds every metric to this rule.
func typeOf(name string) string {
	switch {
	case strings.HasSuffix(name, "_total"):
		return "counter"
	case strings.HasSuffix(name, "_duration_seconds"):
		return "histogram"
	default:
		return "gauge"
	}
}
