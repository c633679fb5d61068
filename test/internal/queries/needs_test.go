package queries

import (
	"slices"
	"testing"
)

func TestNeeds(t *testing.T) {
	for expr, want := range map[string][]string{
		`up`:                                {`up`},
		`sum(a) or 0 * max(b offset 1h)`:    {`a`, `b`},
		`sum by (x, y) (rate(a[5m])) > 0.9`: {`a`, `a{x!=""}`, `a{y!=""}`},
		`a / on (x) (b > 0)`:                {`a`, `a{x!=""}`, `b`, `b{x!=""}`},
		`a{x="1", y!="}"}`:                  {`a`, `a{x!=""}`, `a{x="1"}`, `a{y!=""}`},
		`a{x=~"p|q"}`:                       {`a`, `a{x!=""}`, `a{x=~"p"}`, `a{x=~"q"}`},
	} {
		if got := (Query{Expr: expr}).Needs(); !slices.Equal(got, want) {
			t.Errorf("%s needs %q, want %q", expr, got, want)
		}
	}
}
