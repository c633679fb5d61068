package manifest

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// document is the text between two lines of ---.
type document struct {
	text string
	// before is the number of lines that precede the document in its file.
	before int
}

var errorPrefix = regexp.MustCompile(`^(error converting YAML to JSON: )?(yaml: )?(line \d+: )?`)

// split cuts a file into documents as kubectl does.
func split(text string) ([]document, error) {
	var documents []document
	for in, before := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))), 0; ; {
		data, err := in.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		d := document{string(data), before}
		// The YAML reader drops the --- line that ends a document, so that line is counted here.
		documents, before = append(documents, d), before+strings.Count(d.text, "\n")+1
	}
}

// readYAML adds the value of a document. The text is parsed twice: kubectl's decoder gives the value, but it
// reports no lines and does not bound the size of aliases, so another parser makes an outline first.
// A syntax error is reported as notJSON if that is set, because the document then looks like JSON.
func (r *reader) readYAML(d document, notJSON *problem) *problem {
	root, err := parse(d.text)
	switch {
	case err != nil && notJSON != nil:
		return notJSON
	case err != nil:
		return syntaxProblem(d, err, parse)
	case root.Tag == "!!null" || root.IsZero():
		return nil
	}
	o := yamlOutliner{reader: r, before: d.before, anchors: map[*yaml.Node]anchor{}}
	lines, p := o.value(root)
	if p != nil {
		return p
	}
	value, err := decode(d.text)
	if err != nil {
		return syntaxProblem(d, err, decode)
	}
	return r.add(value, lines, "", "")
}

func decode(text string) (value any, err error) {
	err = utilyaml.Unmarshal([]byte(text), &value)
	return value, err
}

// parse returns the syntax tree of a document. It refuses any text after the first value, which decode would silently drop.
func parse(text string) (*yaml.Node, error) {
	var root yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return &root, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, errors.New("a --- must be on a line of its own"))
	}
	return root.Content[0], nil
}

// syntaxProblem finds the line of a syntax error: the end of the shortest prefix on which read fails with the same error as on the whole document. The
// line that a parser reports is often that of the enclosing block, and some errors have no line.
func syntaxProblem[T any](d document, err error, read func(string) (T, error)) *problem {
	// The parser words an error differently if its block starts on the first line, so an empty line goes first.
	lines := strings.SplitAfter("\n"+d.text, "\n")
	failure := func(last int) error {
		_, err := read(strings.Join(lines[:last+1], ""))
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
	return problemf(d.before+line, "not valid YAML: %s", message)
}

// yamlOutliner makes the outline of a document, and counts each alias against MaxBytes at the size of its anchor.
type yamlOutliner struct {
	*reader
	before  int
	anchors map[*yaml.Node]anchor
	// size is about the length of what was visited so far, with aliases written out.
	size int
}

type anchor struct {
	lines outline
	size  int
}

func (o *yamlOutliner) value(y *yaml.Node) (outline, *problem) {
	lines, start := outline{line: o.before + y.Line}, o.size
	if y.Kind == yaml.AliasNode {
		a, complete := o.anchors[y.Alias]
		if !complete {
			return lines, problemf(lines.line, "the alias *%s is inside its own anchor", y.Value)
		}
		if o.size, o.bytesLeft = o.size+a.size, o.bytesLeft-a.size; o.bytesLeft < 0 {
			return lines, problemf(lines.line, "with its aliases written out, %s", errTooLarge)
		}
		return a.lines, nil
	}
	o.size += len(y.Value) + 2
	seen := map[string]keyUse{}
	for i := 0; i < len(y.Content); i++ {
		step := itemStep(i)
		child, p := o.value(y.Content[i])
		if p == nil && y.Kind == yaml.MappingNode {
			// In a mapping, the node just read was a key. The key's value comes next.
			key, value := cmp.Or(y.Content[i].Alias, y.Content[i]), y.Content[i+1]
			step = "." + key.Value
			child, p = o.field(seen, key, value, child.line)
			i++
		}
		if p = cmp.Or(p, lines.add(step, child)); p != nil {
			return lines, p
		}
	}
	if y.Anchor != "" {
		o.anchors[y] = anchor{lines, o.size - start}
	}
	return lines, nil
}

// field returns the outline of a mapping's value, with the line of its key.
func (o *yamlOutliner) field(seen map[string]keyUse, key, value *yaml.Node, line int) (outline, *problem) {
	if key.Kind != yaml.ScalarNode {
		return outline{}, problemf(line, "a key must be plain text; if this is a template, render it first")
	}
	lines, p := o.value(value)
	if lines.line = line; p == nil && key.Tag != "!!merge" {
		p = o.checkRepeat(seen, key.Value, keyUse{line, cmp.Or(value.Alias, value).Value})
	}
	return lines, p
}
