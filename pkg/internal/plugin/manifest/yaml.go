package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// part is the text from one document marker to the next.
type part struct {
	text string
	// before is the number of lines before it in the file.
	before int
}

var (
	documentStart = regexp.MustCompile(`(?m)^(%.*\n)*---(\s|$)`)
	errorPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)

	// booleans are YAML 1.1's, by which kubectl goes.
	booleans = map[string]string{
		"y": "true", "Y": "true", "yes": "true", "Yes": "true", "YES": "true", "on": "true", "On": "true", "ON": "true",
		"n": "false", "N": "false", "no": "false", "No": "false", "NO": "false", "off": "false", "Off": "false", "OFF": "false",
	}
)

func split(text string) []part {
	var parts []part
	from, lines := 0, 0
	for _, marker := range append(documentStart.FindAllStringIndex(text, -1), []int{len(text)}) {
		parts = append(parts, part{text[from:marker[0]], lines})
		from, lines = marker[0], lines+strings.Count(text[from:marker[0]], "\n")
	}
	return parts
}

// parse tries JSON first: YAML has neither streams of it nor all of its escapes. A slash is a comment that JSON should name.
func (r *reader) parse(p part) ([]*node, *problem) {
	var notJSON *problem
	if body := strings.TrimPrefix(p.text, "---"); strings.IndexAny(strings.TrimSpace(body), "{[/") == 0 {
		documents, trouble := r.parseJSON(part{body, p.before})
		if notJSON = trouble; trouble == nil {
			return documents, nil
		}
	}
	roots, err := parseYAML(p.text)
	if err != nil {
		if notJSON != nil {
			return nil, notJSON
		}
		return nil, syntaxProblem(p, err)
	}
	c := converter{reader: r, before: p.before, anchors: map[*yaml.Node]anchor{}}
	documents := make([]*node, len(roots))
	for i, root := range roots {
		var trouble *problem
		if documents[i], trouble = c.convert(root); trouble != nil {
			return nil, trouble
		}
	}
	return documents, nil
}

func parseYAML(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// syntaxProblem finds the first line with which the text fails in this way.
// The parser's own line is often that of the enclosing block, and some errors have none.
func syntaxProblem(p part, err error) *problem {
	// The parser also words an error differently if its block starts on the first line.
	lines := strings.SplitAfter("\n"+p.text, "\n")
	failure := func(last int) error {
		_, err := parseYAML(strings.Join(lines[:last+1], ""))
		return err
	}
	whole := cmp.Or(failure(len(lines)-1), err).Error()
	line := sort.Search(len(lines)-1, func(last int) bool {
		err := failure(last)
		return err != nil && err.Error() == whole
	})
	message := errorPrefix.ReplaceAllString(whole, "")
	switch text := lines[line]; {
	case strings.Contains(text, "\x00"):
		message += "; if the file is UTF-16, it needs a byte-order mark"
	case strings.Contains(strings.Join(lines[max(line-1, 0):line+1], ""), "\u00a0"):
		message += "; replace the no-break space on this line or the one before"
	case strings.HasPrefix(text, "```"):
		message += "; remove the Markdown fence"
	case strings.Contains(text, "{{"):
		message += "; if this is a template, render it first"
	case strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
		message += "; indent with spaces, not tabs"
	}
	return problemf(p.before+line, "not valid YAML: %s", message)
}

// converter turns YAML into the JSON that kubectl would send.
type converter struct {
	*reader
	before  int
	anchors map[*yaml.Node]anchor
	// size grows by about the length of all that is converted, with aliases written out.
	size int
}

type anchor struct {
	node *node
	size int
}

func (c *converter) convert(y *yaml.Node) (*node, *problem) {
	line := c.before + y.Line
	if y.Kind == yaml.AliasNode {
		a, complete := c.anchors[y.Alias]
		if !complete {
			return nil, problemf(line, "the alias *%s is inside its own anchor", y.Value)
		}
		if c.size, c.room = c.size+a.size, c.room-a.size; c.room < 0 {
			return nil, problemf(line, "with its aliases written out, %s", errTooLarge)
		}
		return a.node, nil
	}
	n, start := &node{line: line}, c.size
	c.size += len(y.Value) + 2
	var p *problem
	switch y.Kind {
	case yaml.MappingNode:
		n.shape = mapping
		n.members, p = c.fields(y)
	case yaml.SequenceNode:
		n.shape = sequence
		n.members, p = c.items(y)
	default:
		n.json = scalarJSON(y)
	}
	if y.Anchor != "" {
		c.anchors[y] = anchor{n, c.size - start}
	}
	return n, p
}

func (c *converter) items(y *yaml.Node) ([]member, *problem) {
	items := make([]member, len(y.Content))
	for i, item := range y.Content {
		value, p := c.convert(item)
		if p != nil {
			return nil, p
		}
		items[i] = member{line: c.before + item.Line, node: value}
	}
	return items, nil
}

func (c *converter) fields(y *yaml.Node) ([]member, *problem) {
	items, p := c.items(y)
	if p != nil {
		return nil, p
	}
	var own, merged []member
	for i := 0; i < len(items); i += 2 {
		key, value := items[i], items[i+1]
		switch {
		case key.shape != scalar:
			return nil, problemf(key.line, "a key must be plain text; if this is a template, render it first")
		case y.Content[i].ShortTag() != "!!merge":
			own = append(own, member{cmp.Or(key.text(), strings.Trim(key.json, `"`)), key.line, value.node})
			continue
		}
		sources := []member{value}
		if value.shape == sequence {
			sources = value.members
		}
		for _, source := range sources {
			if source.shape != mapping {
				return nil, problemf(key.line, "<< takes a mapping, or a list of them")
			}
			merged = append(merged, source.members...)
		}
	}
	if own, p = c.distinct(own); p != nil || len(merged) == 0 {
		return own, p
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(own, merged...), func(m member) bool {
		again := seen[m.key]
		seen[m.key] = true
		return again
	}), nil
}

// distinct keeps the last value of a repeated key, as kubectl does.
func (r *reader) distinct(fields []member) ([]member, *problem) {
	index := make(map[string]int, len(fields))
	kept := fields[:0]
	for _, f := range fields {
		i, repeated := index[f.key]
		if !repeated {
			index[f.key], kept = len(kept), append(kept, f)
			continue
		}
		if f.key == "apiVersion" || f.key == "kind" {
			return nil, problemf(f.line, "%s was already given on line %d; is a --- missing between two objects?", f.key, kept[i].line)
		}
		if f.shape != scalar || f.json != kept[i].json {
			r.warn(f.line, "%q was already given on line %d, and only the last counts", f.key, kept[i].line)
		}
		kept[i] = f
	}
	return kept, nil
}

func scalarJSON(y *yaml.Node) string {
	switch y.ShortTag() {
	case "!!null":
		return "null"
	case "!!bool":
		return strings.ToLower(y.Value)
	case "!!int", "!!float":
		var whole int64
		if y.ShortTag() == "!!int" && y.Decode(&whole) == nil {
			number, _ := json.Marshal(whole)
			return string(number)
		}
		var fraction float64
		if y.Decode(&fraction) == nil {
			if number, err := json.Marshal(fraction); err == nil {
				return string(number)
			}
		}
	}
	if boolean, ok := booleans[y.Value]; ok && y.Style == 0 {
		return boolean
	}
	return quote(y.Value)
}
