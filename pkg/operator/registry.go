package operator

import (
	"cmp"
	"flag"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/labels"
)

// registry holds the definitions of the back ends, and knows which of them run.
type registry struct {
	all        []loop.Definition
	extensions []loop.Extension
	// choices are the names that --backends accepts, and chosen is the value of that flag.
	choices []string
	chosen  string
	// running is set by validate.
	running []loop.Definition
}

func (r *registry) addFlags(fs *flag.FlagSet) {
	r.all = definitions()
	for _, d := range r.all {
		if d.AddFlags(fs); d.Extension != nil {
			r.extensions = append(r.extensions, d.Extension)
		} else {
			r.choices = append(r.choices, d.Class.Traits().Backend)
		}
	}
	fs.StringVar(&r.chosen, "backends", r.choices[0], "The back ends to run, with commas between: any of "+strings.Join(r.choices, ", ")+".")
}

// getenv returns a flag's value from the flag's own environment variable, or else from a variable that an extension reads.
func (r *registry) getenv(flagName string) string {
	value := os.Getenv(envName(flagName))
	for _, e := range r.extensions {
		value = cmp.Or(value, e.Getenv(flagName))
	}
	return value
}

func (r *registry) names() []string { return strings.Split(strings.ReplaceAll(r.chosen, " ", ""), ",") }

// validate finds the back ends that run, and checks their flags.
func (r *registry) validate(invalid func(name, problem string) error) (err error) {
	if !lo.Every(r.choices, r.names()) {
		return invalid("backends", "must list names among "+strings.Join(r.choices, ", "))
	}
	for _, d := range r.all {
		if t := d.Class.Traits(); slices.Contains(r.names(), cmp.Or(t.Extends, t.Backend)) && (d.Extension == nil || d.Extension.Enabled()) {
			if r.running = append(r.running, d); d.Validate != nil {
				err = cmp.Or(err, d.Validate(invalid))
			}
		}
	}
	return err
}

// gates returns the feature gates that the back ends set, each followed by a comma.
func (r *registry) gates() (gates string) {
	for _, d := range r.running {
		for _, gate := range d.DefaultGates {
			gates += gate + ","
		}
	}
	return gates
}

// client lets each running extension wrap the client that all controllers read through.
func (r *registry) client(c client.Client) client.Client {
	for _, d := range r.running {
		if d.Extension != nil {
			c = d.Extension.WrapClient(c)
		}
	}
	return c
}

// registerLabels tells core about each platform's node labels. It includes back ends that are off, since a pod may still select their labels.
func (r *registry) registerLabels() {
	for _, d := range r.all {
		if d.Labels == nil {
			continue
		}
		if labels.Register(d.Labels); len(lo.Without(r.names(), d.Class.Traits().Backend)) > 0 {
			labels.ReleaseUnprefixed(d.Labels)
		}
	}
}
