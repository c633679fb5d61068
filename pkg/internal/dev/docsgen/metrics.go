package main

import (
	"cmp"
	"slices"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/metricdef"
)

// metricsTable lists every metric, because this program links the whole controller for the sake of its flags.
func metricsTable(p *page) error {
	p.block("Joiner's own, beside Karpenter's and controller-runtime's. [Monitoring](../monitoring.md) says how to read them.")
	p.table("Metric", "Type", "Labels", "Meaning")
	slices.SortFunc(metricdef.All, func(a, b metricdef.Definition) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range metricdef.All {
		p.row(code(m.Name), m.Type, code(m.Labels...), prose(m.Help))
	}
	return nil
}
