package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// jsonParser finds the lines of the values in a stream of JSON.
type jsonParser struct {
	*reader
	text string
	// line is that of offset.
	offset, line int
}

func (r *reader) parseJSON(p part) ([]*node, *problem) {
	parser := &jsonParser{reader: r, text: p.text, line: p.before + 1}
	var documents []*node
	for decoder := json.NewDecoder(strings.NewReader(p.text)); ; {
		start := int(decoder.InputOffset())
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, parser.syntaxProblem(start)
		}
		tokens := json.NewDecoder(strings.NewReader(p.text[start:]))
		tokens.UseNumber()
		document, trouble := parser.value(tokens, start)
		if trouble != nil {
			return nil, trouble
		}
		documents = append(documents, document)
	}
}

// syntaxProblem asks Unmarshal, whose offsets are exact, about the value at an offset.
func (p *jsonParser) syntaxProblem(start int) *problem {
	rest := strings.TrimRight(p.text[start:], " \t\n")
	err := json.Unmarshal([]byte(rest), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		p.advance(start + max(int(syntax.Offset)-1, 0))
	}
	return problemf(p.line, "not valid JSON: %s", err)
}

func (p *jsonParser) advance(offset int) {
	p.offset, p.line = offset, p.line+strings.Count(p.text[p.offset:offset], "\n")
}

// value reads the next one from tokens, which are known to be valid and begin at the offset start.
func (p *jsonParser) value(tokens *json.Decoder, start int) (*node, *problem) {
	token, err := tokens.Token()
	if err != nil {
		return nil, problemf(p.line, "not valid JSON: %s", err)
	}
	p.advance(start + int(tokens.InputOffset()))
	n := &node{line: p.line}
	switch token {
	case json.Delim('{'):
		n.shape = mapping
	case json.Delim('['):
		n.shape = sequence
	default:
		// kubectl sends 3.0 as 3.
		if number, ok := token.(json.Number); ok && strings.Contains(string(number), ".") {
			if value, err := number.Float64(); err == nil {
				token = value
			}
		}
		text, _ := json.Marshal(token) // It came from JSON.
		n.json = string(text)
		return n, nil
	}
	for tokens.More() {
		value, trouble := p.value(tokens, start)
		if trouble != nil {
			return nil, trouble
		}
		m := member{line: value.line, node: value}
		if n.shape == mapping {
			m.key = value.text()
			if m.node, trouble = p.value(tokens, start); trouble != nil {
				return nil, trouble
			}
		}
		n.members = append(n.members, m)
	}
	_, _ = tokens.Token() // The closing bracket.
	var trouble *problem
	if n.shape == mapping {
		n.members, trouble = p.distinct(n.members)
	}
	return n, trouble
}
