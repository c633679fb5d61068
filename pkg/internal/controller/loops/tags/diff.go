package tags

import (
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// changes holds sorted tag keys.
type changes struct {
	added, changed, removed []string
}

// diff compares keys without case, as platforms do.
func diff(wanted map[string]string, applied []string, live map[string]string) changes {
	fold := func(_, key string) string { return strings.ToLower(key) }
	live = lo.MapKeys(live, fold)
	var ch changes
	kept := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		switch value, exists := live[strings.ToLower(key)]; {
		case kept[strings.ToLower(key)]:
			// Two spellings of one key could never both be satisfied.
		case !exists:
			ch.added = append(ch.added, key)
		case value != wanted[key]:
			ch.changed = append(ch.changed, key)
		}
		kept[strings.ToLower(key)] = true
	}
	for _, key := range slices.Sorted(slices.Values(applied)) {
		if folded := strings.ToLower(key); lo.HasKey(live, folded) && !kept[folded] {
			ch.removed = append(ch.removed, key)
		}
	}
	return ch
}

func (c changes) empty() bool { return len(c.added)+len(c.changed)+len(c.removed) == 0 }

// String leaves the values out, which may be confidential.
func (c changes) String() string {
	part := func(verb string, keys []string) string {
		return lo.Ternary(len(keys) == 0, "", verb+" "+strings.Join(keys, ", "))
	}
	return "Tags " + strings.Join(lo.Compact([]string{part("added", c.added), part("changed", c.changed), part("removed", c.removed)}), "; ")
}
