package explain

import (
	"strings"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// mostCauses is how many causes are printed without -o wide, so that dozens of pools do not bury the first cause.
const mostCauses = 6

func write(env *session.Env, format output.Format, r Report) error {
	env.Warn(r.Warnings...)
	if format.Structured() {
		return format.Encode(env.Out, r)
	}
	p := env.Printer()
	p.Line(output.Bold(r.Kind+" "+strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")), output.Plain(r.Summary+"."))
	for i, c := range r.Causes {
		p.Line()
		if i == mostCauses && format != output.Wide {
			p.Linef("And %d more; -o wide shows all.", len(r.Causes)-i)
			break
		}
		p.Line(heading(r.Verdict, c)...)
		p.Linef("  Why:    %s", c.Message)
		if !c.Until.IsZero() {
			p.Linef("  Until:  %s, in %s", c.Until.Format(time.RFC3339), output.Age(c.Until.Sub(env.Clock.Now())))
		}
		if c.Remedy != "" {
			p.Linef("  Remedy: %s", c.Remedy)
		}
	}
	return p.Err()
}

func heading(verdict Verdict, c Cause) []output.Text {
	paint := output.Red
	if verdict == OK {
		paint = output.Bold
	} else if c.Temporary {
		paint = output.Yellow
	}
	line := []output.Text{paint(c.Reason)}
	switch {
	case c.NodeClaim != "":
		line = append(line, output.Plainf("(NodeClaim %s)", c.NodeClaim))
	case len(c.NodePools) == 1:
		line = append(line, output.Plainf("(NodePool %s)", c.NodePools[0]))
	case len(c.NodePools) > 1:
		line = append(line, output.Plainf("(NodePools %s)", strings.Join(c.NodePools, ", ")))
	}
	return line
}
