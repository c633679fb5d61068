package status

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
)

// mostNames is how many names a list of pods, or of rows that share a remedy, shows without -o wide.
const mostNames = 3

// advice is a remedy, and the name of the row that it is for.
type advice struct{ subject, remedy string }

func (v view) attention(r Report) {
	v.machines("ORPHAN", "KEPT BY", r.Orphans, func(m Machine) string { return lo.Ternary(m.PodsUnknown, "unknown", v.names(m.Pods)) })
	v.machines("FAILED", "CAUSE", r.FailedMachines, func(m Machine) string { return m.Message })
	v.machines("UNSERVED", "REASON", r.Unserved, func(m Machine) string { return m.Reason })

	repairs := output.Table{Columns: []string{"REPAIR", "NODEPOOL", "FAULT", "DUE FOR", "WAITS FOR"}, WideColumns: []string{"NODECLAIM", "MESSAGE"}}
	v.section(&repairs, lo.Map(r.DeferredRepairs, func(d DeferredRepair, _ int) advice {
		name := cmp.Or(d.Node, "nodeclaim/"+d.NodeClaim)
		repairs.Row(output.Plain(name), output.Plain(d.NodePool), output.Red(d.Fault), v.age(d.Since), output.Yellow(d.WaitsFor), output.Plain(d.NodeClaim), output.Plain(d.Message))
		return advice{name, d.Remedy}
	}))

	holds := output.Table{Columns: []string{"HOLD", "CAUSE"}}
	v.section(&holds, lo.Map(r.Holds, func(h Hold, _ int) advice {
		holds.Row(output.Yellow(h.Source), output.Plain(h.Message))
		return advice{h.Source, h.Remedy}
	}))
}

func (v view) machines(title, detailTitle string, machines []Machine, detail func(Machine) string) {
	t := output.Table{Columns: []string{title, "NODE", "NODEPOOL", "SIZE", "PRICE/H", detailTitle}, WideColumns: []string{"BACKEND", "NODECLAIM", "MESSAGE"}}
	v.section(&t, lo.Map(machines, func(m Machine, _ int) advice {
		name := cmp.Or(m.Name, m.NodeClaim, lo.FirstOrEmpty(m.Nodes))
		unpriced := m.HourlyPrice == 0 && lo.FromPtrOr(m.RunningVMs, 1) > 0
		t.Row(output.Plain(name), output.Plain(strings.Join(m.Nodes, ",")), output.Plain(m.NodePool), output.Plain(m.Size), formatCost(m.HourlyPrice, unpriced), output.Plain(detail(m)),
			output.Plain(m.Backend), output.Plain(m.NodeClaim), output.Plain(lo.Ternary(detail(m) == m.Message, "", m.Message)))
		return advice{name, m.Remedy}
	}))
}

// section prints a table, and under it each remedy once.
func (v view) section(t *output.Table, rows []advice) {
	if len(rows) == 0 {
		return
	}
	v.Table(t, v.format)
	for _, alike := range lo.PartitionBy(rows, func(a advice) string { return a.remedy }) {
		v.Linef("  %s: %s", v.names(lo.Map(alike, func(a advice, _ int) string { return a.subject })), alike[0].remedy)
	}
	v.Line()
}

func (v view) names(names []string) string {
	if len(names) > mostNames && v.format != output.Wide {
		return fmt.Sprintf("%s +%d", strings.Join(names[:mostNames], ", "), len(names)-mostNames)
	}
	return strings.Join(names, ", ")
}
