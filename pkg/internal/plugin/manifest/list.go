package manifest

import (
	"regexp"
	"strings"
)

// batchBytes is about how much of a List's items is parsed at once.
const batchBytes = 1 << 20

var (
	itemsStart  = regexp.MustCompile(`(?m)^items:\n( *- )`)
	topLevelKey = regexp.MustCompile(`(?m)^[^\s#-]`)
	listKind    = regexp.MustCompile(`(?m)^kind: \w*List$`)
)

// batches turns a long YAML List, such as kubectl get prints, into several short Lists. The parsers need 25 times a document's size in memory, so the
// dump of a large cluster would exceed plan's memory limit. Any other document stays whole, and so does a List whose batches do not parse, as when its
// items share an anchor.
func batches(d document) []document {
	whole := []document{d}
	if len(d.text) <= batchBytes {
		return whole
	}
	start := itemsStart.FindStringSubmatchIndex(d.text)
	if start == nil {
		return whole
	}
	head, dash, items, tail := d.text[:start[2]], d.text[start[2]:start[3]], d.text[start[2]:], ""
	if end := topLevelKey.FindStringIndex(items); end != nil {
		items, tail = items[:end[0]], items[end[0]:]
	}
	if !listKind.MatchString(head + tail) {
		return whole
	}
	var lists []document
	for before := d.before; items != ""; {
		size := len(items)
		if next := strings.Index(items[min(batchBytes, size):], "\n"+dash); next >= 0 {
			size = batchBytes + next + 1
		}
		list := document{head + items[:size] + tail, before}
		if _, err := parse(list.text); err != nil {
			return whole
		}
		lists, before, items = append(lists, list), before+strings.Count(items[:size], "\n"), items[size:]
	}
	return lists
}
