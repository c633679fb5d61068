package manifest

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

type shape int

const (
	scalar shape = iota
	mapping
	sequence
)

// node is a JSON value that knows its line. The aliases of a YAML anchor share one.
type node struct {
	shape shape
	line  int
	// json is a scalar's.
	json    string
	members []member
}

// member is a field of a mapping, or an item of a sequence, which has no key.
type member struct {
	key  string
	line int
	*node
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // A string always can be.
	return string(quoted)
}

func (n *node) isNull() bool { return n == nil || n.json == "null" }

// field returns nil for one that is absent.
func (n *node) field(key string) *node {
	if n == nil {
		return nil
	}
	if i := slices.IndexFunc(n.members, func(m member) bool { return m.key == key }); i >= 0 {
		return n.members[i].node
	}
	return nil
}

// text is empty for anything but a string.
func (n *node) text() (s string) {
	if n != nil {
		_ = json.Unmarshal([]byte(n.json), &s)
	}
	return s
}

func (n *node) appendJSON(out []byte) []byte {
	if n.shape == scalar {
		return append(out, n.json...)
	}
	brackets := "[]"
	if n.shape == mapping {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, m := range n.members {
		if i > 0 {
			out = append(out, ',')
		}
		if n.shape == mapping {
			out = append(append(out, quote(m.key)...), ':')
		}
		out = m.appendJSON(out)
	}
	return append(out, brackets[1])
}

// step spells the way to a member as Kubernetes does in a field's path.
func (n *node) step(i int) string {
	if n.shape == sequence {
		return "[" + strconv.Itoa(i) + "]"
	}
	return "." + n.members[i].key
}

// lineOf returns the line of a field such as "spec.containers[0].name", or of the nearest one above it that exists.
func (n *node) lineOf(path string) int {
	line, path := n.line, "."+path
	for {
		i := -1
		for j := range n.members {
			// A key may have dots in it, so the longest one wins.
			rest, ok := strings.CutPrefix(path, n.step(j))
			if ok && (rest == "" || rest[0] == '.' || rest[0] == '[') && (i < 0 || len(n.step(j)) > len(n.step(i))) {
				i = j
			}
		}
		if i < 0 {
			return line
		}
		line, path, n = n.members[i].line, path[len(n.step(i)):], n.members[i].node
	}
}

// find returns the first member, at any depth, that matches together with the key of its parent.
func (n *node) find(key string, match func(parent string, m member) bool) (member, bool) {
	for _, m := range n.members {
		if match(key, m) {
			return m, true
		}
		if found, ok := m.find(m.key, match); ok {
			return found, true
		}
	}
	return member{}, false
}

// blame narrows a document that fails a check down to the value at fault, by checking documents that
// hold less and less of it. Decoders do not say where they were, least of all those of quantities.
func blame(n *node, check func(*node) error) (path string, culprit member, err error) {
	culprit, err = member{line: n.line, node: n}, check(n)
	for check(&node{shape: culprit.shape, json: culprit.json}) == nil {
		parent, outer := culprit.node, check
		only := func(m member) error { return outer(&node{shape: parent.shape, members: []member{m}}) }
		i := slices.IndexFunc(parent.members, func(m member) bool { return only(m) != nil })
		if i < 0 {
			break
		}
		culprit, path = parent.members[i], path+parent.step(i)
		check = func(value *node) error { return only(member{key: parent.members[i].key, node: value}) }
		err = check(culprit.node)
	}
	return strings.TrimPrefix(path, "."), culprit, err
}
