package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseFault(t *testing.T) {
	for args, want := range map[string]string{
		"outage":                    "outage map[]",
		"quota size=S limit=4":      "quota map[limit:4 size:S]",
		"condition reason=a=b":      "condition map[reason:a=b]",
		"":                          "name a fault",
		"quota 4":                   `"4" is not of the form key=value`,
		"quota =4":                  `"=4" is not of the form key=value`,
		"sold-out zone=one zone=no": "zone is given twice",
	} {
		kind, settings, err := parseFault(strings.Fields(args))
		got := fmt.Sprint(kind, " ", settings)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s, want %s", args, got, want)
		}
	}
}
