package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// jsonSyntaxProblem returns nil if the document is a stream of JSON values.
func jsonSyntaxProblem(d document) *problem {
	for decoder := json.NewDecoder(strings.NewReader(d.text)); ; {
		offset := int(decoder.InputOffset())
		if err := decoder.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			// Parse the value again with Unmarshal, because its errors have an exact offset and a Decoder's do not.
			err = json.Unmarshal([]byte(strings.TrimRight(d.text[offset:], " \t\n")), new(json.RawMessage))
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				offset += max(int(syntax.Offset)-1, 0)
			}
			return problemf(d.before+1+strings.Count(d.text[:offset], "\n"), "not valid JSON: %s", err)
		}
	}
}

// readJSON adds each value of a JSON stream. The caller has checked the stream's syntax.
func (r *reader) readJSON(d document) *problem {
	o := jsonOutliner{reader: r, text: d.text, tokens: json.NewDecoder(strings.NewReader(d.text)), line: d.before + 1}
	for o.tokens.More() {
		start := o.offset
		lines, _, p := o.value()
		if p != nil {
			return p
		}
		var value any
		if err := utiljson.Unmarshal([]byte(d.text[start:o.offset]), &value); err != nil {
			return problemf(lines.line, "not valid JSON: %s", err)
		}
		if p := r.add(value, lines, "", ""); p != nil {
			return p
		}
	}
	return nil
}

type jsonOutliner struct {
	*reader
	text   string
	tokens *json.Decoder
	// offset and line are where the last token ended.
	offset, line int
}

func (o *jsonOutliner) token() (json.Token, *problem) {
	token, err := o.tokens.Token()
	end := int(o.tokens.InputOffset())
	o.offset, o.line = end, o.line+strings.Count(o.text[o.offset:end], "\n")
	if err != nil {
		return nil, problemf(o.line, "not valid JSON: %s", err)
	}
	return token, nil
}

// value reads the next JSON value, and returns its outline. For a scalar, it also returns the text.
func (o *jsonOutliner) value() (lines outline, scalar string, p *problem) {
	token, p := o.token()
	lines.line = o.line
	if _, opens := token.(json.Delim); !opens {
		return lines, fmt.Sprint(token), p
	}
	seen := map[string]keyUse{}
	for o.tokens.More() {
		step := itemStep(len(lines.children))
		child, text, p := o.value()
		if p == nil && token == json.Delim('{') {
			// In an object, the value just read was a key. The key's own value comes next.
			key, line := text, child.line
			child, text, p = o.value()
			step, child.line = "."+key, line
			p = cmp.Or(p, o.checkRepeat(seen, key, keyUse{line, text}))
		}
		if p = cmp.Or(p, lines.add(step, child)); p != nil {
			return lines, "", p
		}
	}
	_, p = o.token() // This is the closing bracket.
	return lines, "", p
}
