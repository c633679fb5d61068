package output

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/cli-runtime/pkg/printers"
)

// Text is a piece of text, and the colour that it has on a terminal.
type Text struct {
	text, colour string
}

func Plain(text string) Text { return Text{text, ""} }

func Plainf(format string, args ...any) Text { return Plain(fmt.Sprintf(format, args...)) }

// Bold is for headings.
func Bold(text string) Text { return Text{text, "1"} }

// Red is for what a user must act on.
func Red(text string) Text { return Text{text, "31"} }

// Green is for what is healthy.
func Green(text string) Text { return Text{text, "32"} }

// Yellow is for what is under way, or uncertain.
func Yellow(text string) Text { return Text{text, "33"} }

// Printer writes text after passing it through Clean. It remembers the first write error, which Err returns.
type Printer struct {
	w      io.Writer
	colour bool
	err    error
}

// NewPrinter returns a printer that uses colour only on a terminal, and not with NO_COLOR.
func NewPrinter(w io.Writer) *Printer {
	return &Printer{w: w, colour: os.Getenv("NO_COLOR") == "" && IsTerminal(w)}
}

// IsTerminal reports whether w is a terminal that takes escape sequences.
func IsTerminal(w io.Writer) bool {
	// On Windows, only Windows Terminal handles escape sequences by default. The old console does not.
	capable := os.PathSeparator == '/' || os.Getenv("WT_SESSION") != ""
	return capable && os.Getenv("TERM") != "dumb" && printers.IsTerminal(w)
}

func (p *Printer) Err() error { return p.err }

// Line writes the pieces with a space between them, and ends the line.
func (p *Printer) Line(pieces ...Text) {
	words := make([]string, len(pieces))
	for i, piece := range pieces {
		words[i] = p.paint(piece)
	}
	p.write(strings.Join(words, " "))
}

func (p *Printer) Linef(format string, args ...any) { p.Line(Plainf(format, args...)) }

func (p *Printer) paint(t Text) string {
	if !p.colour || t.colour == "" {
		return Clean(t.text)
	}
	return "\x1b[" + t.colour + "m" + Clean(t.text) + "\x1b[0m"
}

func (p *Printer) write(line string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, line+"\n")
	}
}

// Table is columns in kubectl's style.
type Table struct {
	// Columns are always shown, and WideColumns after them with -o wide.
	Columns, WideColumns []string
	rows                 [][]Text
}

// Row adds a row, with one cell for each of Columns and WideColumns. An empty cell is printed as None.
func (t *Table) Row(cells ...Text) { t.rows = append(t.rows, cells) }

// Table writes a table. It avoids tabwriter, which would count the colour escape sequences as part of a cell's width.
func (p *Printer) Table(t *Table, format Format) {
	var header []Text
	for i, name := range slices.Concat(t.Columns, t.WideColumns) {
		if i < len(t.Columns) || format == Wide {
			header = append(header, Bold(name))
		}
	}
	rows := append([][]Text{header}, t.rows...)
	cell := func(row []Text, i int) Text { return Text{cmp.Or(row[i].text, None), row[i].colour} }
	widths := make([]int, len(header))
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell(row, i).text))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, width := range widths {
			c := cell(row, i)
			line.WriteString(p.paint(c))
			if i < len(widths)-1 {
				line.WriteString(strings.Repeat(" ", width+3-utf8.RuneCountInString(c.text)))
			}
		}
		p.write(line.String())
	}
}
