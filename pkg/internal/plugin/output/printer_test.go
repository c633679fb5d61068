package output

import (
	"strings"
	"testing"
)

func TestColourTakesNoWidthAndNeedsATerminal(t *testing.T) {
	table := Table{Columns: []string{"A", "B"}, WideColumns: []string{"C"}}
	table.Row(Red("né\tw"), Plain(""), Plain("wide"))
	var plain, coloured strings.Builder
	NewPrinter(&plain).Table(&table, "")
	(&Printer{w: &coloured, colour: true}).Table(&table, Wide)
	if got, want := plain.String(), "A      B\nné w   -\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if want := "\x1b[31mné w\x1b[0m   -   wide\n"; !strings.HasSuffix(coloured.String(), want) {
		t.Errorf("got %q, want it to end in %q", coloured.String(), want)
	}
}
