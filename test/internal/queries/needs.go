package queries

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// These patterns stand in for Prometheus's parser, which would add its whole module as a dependency. They treat
// any word that they do not recognize as a metric, so a gap in them makes a test fail rather than pass.
var (
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring)\s*\(([^)]*)\)`)
	word     = regexp.MustCompile(`\b([a-zA-Z_][\w:]*)\s*(\(|\{(?:"[^"]*"|[^"}])*\})?`)
	matcher  = regexp.MustCompile(`(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"`)
	keywords = []string{"and", "or", "unless", "bool", "offset"}
)

// Grouped returns the labels that the query groups or joins by.
func (q Query) Grouped() []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(captures(grouping, q.Expr), " "), ",", " "))
}

// Needs returns selectors that must each match a series if all names in the query are right. There is one for each
// metric, for each label that the query matches or groups on, and for each label value that it asks for.
func (q Query) Needs() []string {
	var needs []string
	for _, w := range word.FindAllStringSubmatch(grouping.ReplaceAllString(q.Expr, ""), -1) {
		metric, after := w[1], w[2]
		if after == "(" || slices.Contains(keywords, metric) {
			continue
		}
		needs = append(needs, metric)
		labels := q.Grouped()
		for _, m := range matcher.FindAllStringSubmatch(after, -1) {
			label, operator, value := m[1], m[2], m[3]
			labels = append(labels, label)
			if strings.HasPrefix(operator, "=") {
				for choice := range strings.SplitSeq(value, "|") {
					needs = append(needs, fmt.Sprintf("%s{%s%s%q}", metric, label, operator, choice))
				}
			}
		}
		for _, label := range labels {
			needs = append(needs, fmt.Sprintf(`%s{%s!=""}`, metric, label))
		}
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}
