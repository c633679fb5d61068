package offerings

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// State is all that a Provider's answers rest on, as plain data. It must not be changed.
type State struct {
	Classes []ClassState `json:"Classes"`
	Blocks  []Block      `json:"Blocks"`
	// Hold says why the platform takes no launch, if so.
	Hold string `json:"Hold"`
	// RefusedLabels are those of the consumers' labels that the platform keeps for itself.
	RefusedLabels []RefusedLabel `json:"RefusedLabels"`
	// Stopped is the argument of the last call to Provider.Stop.
	Stopped map[string]backend.Cause `json:"Stopped,omitempty"`
}

// ClassState is what is known of one generation of a NodeClass.
type ClassState struct {
	Name       string             `json:"Name"`
	UID        types.UID          `json:"UID"`
	Generation int64              `json:"Generation"`
	Inspection backend.Inspection `json:"Inspection"`
	// Learned is keyed by size.
	Learned map[string]Learned `json:"Learned"`
}

// Learned is what real nodes of a size have had.
type Learned struct {
	Capacity    corev1.ResourceList `json:"Capacity"`
	Allocatable corev1.ResourceList `json:"Allocatable"`
}

// Block closes the offerings in its scope until a time.
type Block struct {
	Scope   backend.Scope `json:"Scope"`
	GPUOnly bool          `json:"GPUOnly"`
	Refusal bool          `json:"Refusal"`
	Until   time.Time     `json:"Until"`
	Cause   backend.Cause `json:"Cause"`

	// The rest is zero for a block that holds for all consumers.
	Class      types.UID `json:"Class"`
	Generation int64     `json:"Generation"`
	Consumer   string    `json:"Consumer"`
	Template   string    `json:"Template"`
}

// RefusedLabel is one answer of backend.Catalog.CheckLabel.
type RefusedLabel struct {
	Key     string        `json:"Key"`
	Value   string        `json:"Value"`
	Refusal backend.Cause `json:"Refusal"`
}

// Export returns the state behind the provider's answers about these classes and consumers.
func (p *Provider) Export(classes []backend.NodeClass, consumers []Requester) State {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expireBlocks()
	s := State{Hold: p.hold, Stopped: p.stopped}
	for _, class := range classes {
		c := ClassState{Name: class.GetName(), UID: class.GetUID(), Generation: class.GetGeneration(), Inspection: p.table(class).Inspection, Learned: map[string]Learned{}}
		for size, o := range p.state(class).observed {
			c.Learned[size] = Learned{o.capacity, o.allocatable}
		}
		s.Classes = append(s.Classes, c)
	}
	for _, b := range p.blocks {
		s.Blocks = append(s.Blocks, Block{
			Scope: b.scope, GPUOnly: b.gpuOnly, Refusal: b.refusal, Until: b.until.UTC(), Cause: *b.cause,
			Class: b.config.class, Generation: b.config.generation, Consumer: b.config.pool, Template: b.config.template,
		})
	}
	for _, c := range consumers {
		for _, key := range slices.Sorted(maps.Keys(c.declared)) {
			for _, value := range labelValues(c.declared[key]) {
				if refusal, ok := errors.AsType[*backend.ConfigError](p.catalog.CheckLabel(key, value)); ok {
					s.RefusedLabels = append(s.RefusedLabels, RefusedLabel{key, value, refusal.Cause})
				}
			}
		}
	}
	return s
}

// Restore returns a provider that answers as the exporting one did. Its blocks still end on time.
func Restore(s State, clk clock.Clock) *Provider {
	p := New(frozen{s}, frozen{s}, clk, Options{})
	p.stopped = s.Stopped
	for _, c := range s.Classes {
		observed := map[string]observation{}
		for size, l := range c.Learned {
			observed[size] = observation{l.Capacity, l.Allocatable}
		}
		p.classes[c.UID] = &classState{generation: c.Generation, observed: observed}
	}
	for _, b := range s.Blocks {
		p.blocks = append(p.blocks, block{
			scope: b.Scope, gpuOnly: b.GPUOnly, refusal: b.Refusal, until: b.Until, cause: &b.Cause,
			config: config{b.Class, b.Generation, b.Consumer, b.Template},
		})
	}
	return p
}

// frozen is a State in the place of a back end and its machines.
type frozen struct{ state State }

func (frozen) Revision() uint64                                 { return 0 }
func (frozen) Settings(backend.NodeClass) any                   { return nil }
func (frozen) Lookup(backend.MachineID) (backend.Machine, bool) { return backend.Machine{}, false }
func (f frozen) PlatformFreeze() string                         { return f.state.Hold }

func (frozen) Drift(backend.NodeClass, backend.Machine) (backend.Drift, error) {
	return backend.Drift{}, errors.ErrUnsupported
}

func (f frozen) Inspect(class backend.NodeClass) backend.Inspection {
	for _, c := range f.state.Classes {
		if c.UID == class.GetUID() {
			return c.Inspection
		}
	}
	return backend.Inspection{}
}

func (f frozen) CheckLabel(key, value string) error {
	for _, l := range f.state.RefusedLabels {
		if l.Key == key && l.Value == value {
			return &backend.ConfigError{Cause: l.Refusal}
		}
	}
	return nil
}
