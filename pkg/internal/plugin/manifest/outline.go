package manifest

import (
	"strconv"
	"strings"
)

// outline holds the line of a value and of each value within it, because Kubernetes' decoders report no lines.
type outline struct {
	// step leads from the parent to this value, as in a field's path: ".name" or "[0]".
	step     string
	line     int
	children []outline
}

func itemStep(i int) string { return "[" + strconv.Itoa(i) + "]" }

// at returns the outline at a path such as ".spec.containers[0].name". For a missing path, it has the line of the deepest value that exists.
func (o outline) at(path string) outline {
	if path == "" {
		return o
	}
	var next outline
	for _, child := range o.children {
		// A key may contain dots, so the longest match wins. If a key is repeated, its last occurrence wins.
		rest, ok := strings.CutPrefix(path, child.step)
		if ok && (rest == "" || rest[0] == '.' || rest[0] == '[') && len(child.step) >= len(next.step) {
			next = child
		}
	}
	if next.step == "" {
		return outline{line: o.line}
	}
	return next.at(path[len(next.step):])
}

func (o *outline) add(step string, child outline) *problem {
	if len(o.children) == MaxEntries {
		return problemf(o.line, "a list or mapping has more than the limit of %d entries", MaxEntries)
	}
	child.step = step
	o.children = append(o.children, child)
	return nil
}

// keyUse is one occurrence of a key in a mapping.
type keyUse struct {
	line int
	// scalar is the value's text, and empty for a list or a mapping.
	scalar string
}

// checkRepeat records a key in seen. It warns about a repeated key, because kubectl silently keeps only the last value.
func (r *reader) checkRepeat(seen map[string]keyUse, key string, use keyUse) *problem {
	earlier, repeated := seen[key]
	seen[key] = use
	switch {
	case repeated && (key == "apiVersion" || key == "kind"):
		return problemf(use.line, "%s was already given on line %d; is a --- missing between two objects?", key, earlier.line)
	case repeated && (use.scalar == "" || use.scalar != earlier.scalar):
		r.warn(use.line, "%q was already given on line %d, and only the last counts", key, earlier.line)
	}
	return nil
}
