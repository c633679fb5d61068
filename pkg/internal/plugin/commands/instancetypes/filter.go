package instancetypes

import (
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

// Values of --gpu that do not name a model.
const (
	anyGPU = "any"
	noGPU  = "none"
)

var capacityTypes = []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot, karpv1.CapacityTypeReserved}

// filter holds the flags that narrow the list. A flag that is empty or zero filters nothing out.
type filter struct {
	gpus, zones, capacityTypes, archs []string
	minGPUs, minCPUs                  int64
	minMemory                         resource.QuantityValue
	maxPrice                          float64
	available, all                    bool
}

func (f *filter) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.gpus, "gpu", nil, `Only these GPU models or makers, such as a100 or amd; or "any" or "none"`)
	flags.StringSliceVar(&f.zones, "zone", nil, "Only these zones, or libvirt hosts")
	flags.StringSliceVar(&f.capacityTypes, "capacity-type", nil, "Only these of on-demand, spot and reserved")
	flags.StringSliceVar(&f.archs, "arch", nil, "Only these architectures, such as amd64")
	flags.Int64Var(&f.minGPUs, "min-gpus", 0, "At least this many GPUs")
	flags.Int64Var(&f.minCPUs, "min-cpus", 0, "At least this many CPUs")
	flags.Var(&f.minMemory, "min-memory", "At least this much memory, such as 64Gi")
	flags.Float64Var(&f.maxPrice, "max-price", 0, "At most this many US dollars an hour")
	flags.BoolVar(&f.available, "available", false, "Only what can be launched now")
	flags.BoolVar(&f.all, "all", false, "Also what the pool's or the class's own settings rule out, with the reason")
	cmd.MarkFlagsMutuallyExclusive("available", "all")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("capacity-type", cobra.FixedCompletions(capacityTypes, cobra.ShellCompDirectiveNoFileComp))
}

func (f *filter) validate() error {
	for _, t := range f.capacityTypes {
		if !allows(capacityTypes, t) {
			return session.Usagef("--capacity-type must be on-demand, spot or reserved, not %q", t)
		}
	}
	if f.minGPUs < 0 || f.minCPUs < 0 || f.maxPrice < 0 || math.IsNaN(f.maxPrice) {
		return session.Usagef("--min-gpus, --min-cpus and --max-price take a number that is not negative")
	}
	// A number without a unit counts bytes, which is never what the user means.
	if !f.minMemory.IsZero() && f.minMemory.CmpInt64(1<<20) < 0 {
		return session.Usagef("--min-memory needs a positive amount with a unit, such as 64Gi")
	}
	return nil
}

func (f *filter) passes(o offerings.Offer) bool {
	s, price := o.Size, o.Offering.Price
	gpu := []string{noGPU}
	if s.GPU.Count > 0 {
		gpu = []string{anyGPU, s.GPU.Name, s.GPU.Manufacturer}
	}
	return (o.Closed == nil || f.all || o.Closed.Temporary && !f.available) &&
		allows(f.gpus, gpu...) && allows(f.zones, o.Offering.Zone) && allows(f.capacityTypes, o.Offering.CapacityType) && allows(f.archs, s.Arch) &&
		s.GPU.Count >= f.minGPUs && s.CPUs >= f.minCPUs && f.minMemory.CmpInt64(s.MemoryMiB<<20) <= 0 &&
		(f.maxPrice == 0 || price > 0 && price <= f.maxPrice)
}

// allows reports whether wanted is empty or contains one of the values, ignoring case.
func allows(wanted []string, values ...string) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(w string) bool {
		return slices.ContainsFunc(values, func(v string) bool { return strings.EqualFold(w, v) })
	})
}
