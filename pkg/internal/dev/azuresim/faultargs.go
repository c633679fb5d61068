package azuresim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

// arguments reads a fault's key=value pairs. It records the first error in err; values returned after that must not be used.
type arguments struct {
	sim    *Sim
	values map[string]string
	err    error
}

func (a *arguments) failf(format string, args ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, args...)
	}
}

func (a *arguments) want(key, what string) { a.failf("%s is %q, want %s", key, a.values[key], what) }

var usageKey = regexp.MustCompile(`(\[?)(\w+)=`)

// checkKeys refuses unknown keys and missing required ones. It reads both from the usage text, so the help is always right.
func (a *arguments) checkKeys(usage string) {
	var allowed, required []string
	for _, m := range usageKey.FindAllStringSubmatch(usage, -1) {
		allowed = append(allowed, m[2])
		if m[1] == "" {
			required = append(required, m[2])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(a.values)) {
		if !slices.Contains(allowed, key) {
			a.failf("unknown key %q", key)
		}
	}
	for _, key := range required {
		if !a.has(key) {
			a.failf("%s is missing", key)
		}
	}
}

func (a *arguments) has(key string) bool {
	_, ok := a.values[key]
	return ok
}

// either fails unless exactly one of the two keys is given.
func (a *arguments) either(one, other string) {
	if a.has(one) == a.has(other) {
		a.failf("give either %s or %s", one, other)
	}
}

// name returns the key's value, and fails if the key is given with an empty value.
func (a *arguments) name(key string) string {
	if a.has(key) && a.values[key] == "" {
		a.want(key, "a name")
	}
	return a.values[key]
}

// oneOf matches the key's value against the choices, ignoring case, and returns the matching choice. It returns "" for an absent key.
func (a *arguments) oneOf(key string, choices ...string) string {
	choice, ok := findFold(choices, a.values[key])
	if a.has(key) && !ok {
		a.want(key, listChoices(choices))
	}
	return choice
}

func listChoices(choices []string) string {
	const most = 50
	switch n := len(choices); {
	case n == 0:
		return "one that exists, and there is none"
	case n == 1:
		return choices[0]
	case n > most:
		return fmt.Sprintf("one of %s and %d more", strings.Join(choices[:most], ", "), n-most)
	default:
		return "one of " + strings.Join(choices, ", ")
	}
}

func (a *arguments) flag(key string) bool { return a.oneOf(key, "true", "false") == "true" }

// number returns the key's value as a whole number of at least lowest, or fallback if the key is absent.
func (a *arguments) number(key string, lowest, fallback int) int {
	if !a.has(key) {
		return fallback
	}
	n, err := strconv.Atoi(a.values[key])
	if err != nil || n < lowest {
		a.want(key, fmt.Sprintf("a whole number, %d or more", lowest))
	}
	return n
}

func (a *arguments) duration(key string, fallback time.Duration) time.Duration {
	if !a.has(key) {
		return fallback
	}
	d, err := time.ParseDuration(a.values[key])
	if err != nil || d < 0 {
		a.want(key, "a duration such as 30s")
	}
	return d
}

// size returns the size that the key "size" names, in any case and with or without "Standard_". It never returns nil.
func (a *arguments) size() *catalog.Size {
	name := strings.ToLower(a.values["size"])
	if size := cmp.Or(a.sim.sizes[name], a.sim.sizes["standard_"+name]); size != nil {
		return size
	}
	names := lo.MapToSlice(a.sim.sizes, func(_ string, size *catalog.Size) string { return size.Name })
	slices.Sort(names)
	a.oneOf("size", names...)
	return &catalog.Size{}
}

// zone accepts a zone as the API spells it (2) or as Kubernetes does (eastus-2), and returns the API's spelling.
func (a *arguments) zone() string {
	zones := a.sim.zones()
	for _, zone := range slices.Clone(zones) {
		zones = append(zones, a.sim.zoneLabel(zone))
	}
	return strings.TrimPrefix(a.oneOf("zone", zones...), a.sim.Region()+"-")
}

func (a *arguments) node() (*pool, *vm) {
	var names []string
	for _, p := range a.sim.sorted() {
		for _, v := range p.vms {
			if v.booted {
				names = append(names, v.name)
			}
		}
	}
	name := a.oneOf("node", names...)
	return a.sim.findVM(func(_ *pool, v *vm) bool { return v.name == name })
}

// pool returns the pool or machine that the key names, among those that qualify. If both have the name, it returns the pool.
func (a *arguments) pool(key string, qualifies func(*pool) bool) *pool {
	named := map[string]*pool{}
	for _, p := range a.sim.sorted() {
		if qualifies(p) && (named[p.name] == nil || !p.isMachine()) {
			named[p.name] = p
		}
	}
	return named[a.oneOf(key, slices.Sorted(maps.Keys(named))...)]
}

// target returns the pool or machine that the key "name" names. It refuses the last system pool.
func (a *arguments) target() *pool {
	return a.pool("name", func(p *pool) bool { return !a.sim.isLastSystemPool(p) })
}
