package catalog

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// headerSearchRows is how many rows readTable searches for the header, since titles and comments may come before it.
const headerSearchRows = 20

// table is a CSV file, read up to and including its header.
type table struct {
	reader *csv.Reader
	header []string
	// seen maps each value that row.key has returned to its line, to detect duplicates.
	seen map[string]int
}

// readTable detects the separator and reads up to the header: the first row that has all the columns of one of the forms.
func readTable(text []byte, forms ...[]string) (*table, error) {
	for _, separator := range ",;\t|" {
		t := &table{reader: csv.NewReader(bytes.NewReader(text)), seen: map[string]int{}}
		t.reader.Comma, t.reader.Comment, t.reader.FieldsPerRecord = separator, '#', -1
		t.reader.TrimLeadingSpace = separator != '\t'
		for range headerSearchRows {
			cells, err := t.reader.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			if t.header = columnNames(cells); slices.ContainsFunc(forms, t.has) {
				return t, nil
			}
		}
	}
	var wanted []string
	for _, form := range forms {
		wanted = append(wanted, strings.Join(form, ","))
	}
	start := bytes.TrimLeft(text, " \t\n")
	first, _, _ := bytes.Cut(start, []byte("\n"))
	return nil, fmt.Errorf("line %d is %.80q, want JSON or a CSV header with the columns %s",
		lineAt(text, len(text)-len(start)), first, strings.Join(wanted, " or "))
}

var notInNames = strings.NewReplacer(" ", "", "_", "", "-", "")

// columnName makes "USD per hour" the same as usd_per_hour.
func columnName(s string) string { return notInNames.Replace(strings.ToLower(strings.TrimSpace(s))) }

func columnNames(cells []string) []string {
	return lo.Map(cells, func(cell string, _ int) string { return columnName(cell) })
}

func (t *table) has(columns []string) bool {
	return !slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(t.header, columnName(c)) })
}

// collect converts each remaining row, skipping blank rows and repeats of the header.
func collect[T any](t *table, convert func(*row) []T) ([]T, error) {
	var items []T
	for {
		cells, err := t.reader.Read()
		if errors.Is(err, io.EOF) {
			return items, nil
		}
		if err != nil {
			return nil, err
		}
		if blank(cells) || slices.Equal(columnNames(cells), t.header) {
			continue
		}
		r := &row{table: t, cells: cells}
		r.line, _ = t.reader.FieldPos(0)
		if len(cells) > len(t.header) && !blank(cells[len(t.header):]) {
			return nil, fmt.Errorf("line %d: %q has %d values, but the header has %d",
				r.line, strings.Join(cells, string(t.reader.Comma)), len(cells), len(t.header))
		}
		items = append(items, convert(r)...)
		if r.err != nil {
			return nil, r.err
		}
	}
}

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

// row reads cells by column, and keeps the first error.
type row struct {
	*table
	cells []string
	line  int
	err   error
}

func (r *row) fail(column, want string) {
	if r.err == nil {
		r.err = fmt.Errorf("line %d: %s is %q, want %s", r.line, column, r.text(column), want)
	}
}

func (r *row) text(column string) string {
	if i := slices.Index(r.header, columnName(column)); 0 <= i && i < len(r.cells) {
		return strings.TrimSpace(r.cells[i])
	}
	return ""
}

func (r *row) required(column string) string {
	if r.text(column) == "" {
		r.fail(column, "a name")
	}
	return r.text(column)
}

// key returns a name that must be unique in its column, ignoring case.
func (r *row) key(column string) string {
	name := r.required(column)
	if line, taken := r.seen[strings.ToLower(name)]; taken {
		r.fail(column, fmt.Sprintf("a name that is not already on line %d", line))
	}
	r.seen[strings.ToLower(name)] = r.line
	return name
}

// grouped matches numbers such as 16.000 and 16,384, in which the separator marks thousands or decimals depending on the locale.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)

func (r *row) count(column string) int {
	n, ok := amount(r.text(column))
	if !ok || n != math.Trunc(n) || n > math.MaxInt32 || grouped.MatchString(r.text(column)) {
		r.fail(column, "a whole number without separators")
		return 0
	}
	return int(n)
}

// money parses a price. It accepts a decimal comma, as spreadsheets write, unless it could mark thousands in a comma-separated file.
func (r *row) money(column string) float64 {
	text := strings.TrimPrefix(r.text(column), "$")
	if r.reader.Comma != ',' || !grouped.MatchString(text) {
		text = strings.Replace(text, ",", ".", 1)
	}
	n, ok := amount(text)
	if !ok {
		r.fail(column, "a price such as 0.096")
	}
	return n
}
