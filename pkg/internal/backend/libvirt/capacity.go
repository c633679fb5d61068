package libvirt

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/hardware"
)

const (
	reasonHostFull = "HostFull"
	reasonGrouped  = "GPUsShareGroups"
)

// space is that of a storage pool.
type space struct{ totalGiB, freeGiB int64 }

// hostCapacity is what a host has, and what its domains take. Every domain counts, whoever made it and
// whether it runs or not: one that is started later must not find its memory or its GPU given away.
type hostCapacity struct {
	host, pool         string
	cpus, memory, disk backend.Quota
	groups             []hardware.Group
	// taken has the PCI address of each device that a domain has.
	taken map[string]bool
	// notes say why some GPUs are not on offer.
	notes []string
}

func newHostCapacity(spec v1alpha1.LibvirtHost, facts hardware.Facts, guests []guest, pool space) hostCapacity {
	reservedMiB := 1024 + facts.MemoryMiB/50
	if spec.ReservedMemory != nil {
		reservedMiB = spec.ReservedMemory.Value() / mebibyte
	}
	l := hostCapacity{host: spec.Name, pool: poolOf(spec), taken: map[string]bool{}}
	l.cpus = l.quota("CPUs", 0, max(facts.CPUs-int64(spec.ReservedCPUs), 0))
	l.memory = l.quota("MiB of memory", 0, max(facts.MemoryMiB-reservedMiB, 0))
	// Disks are sparse, so only what has been written counts as used.
	l.disk = l.quota("GiB in the pool "+l.pool, pool.totalGiB-pool.freeGiB, pool.totalGiB)
	l.groups, l.notes = hardware.GPUs(facts, spec.GPUs)
	for _, g := range guests {
		l.cpus.Used += g.CPUs
		l.memory.Used += g.MemoryMiB
		for _, device := range g.Devices {
			l.taken[device] = true
		}
	}
	return l
}

func (l hostCapacity) quota(what string, used, limit int64) backend.Quota {
	return backend.Quota{Used: used, Limit: limit, Name: what + " on host " + l.host, Reason: reasonHostFull, Remedy: "free some, or add a host to the NodeClass"}
}

// matches takes the shape's word for the memory of a card that Joiner does not know.
func (s shape) matches(g hardware.GPU) bool {
	return g.Model == s.GPUModel && (s.GPUMemoryMiB == 0 || g.MemoryMiB == 0 || g.MemoryMiB == s.GPUMemoryMiB)
}

// gpus counts the cards that pass the test. A card is in use once any device of its IOMMU group is.
func (l hostCapacity) gpus(test func(hardware.GPU) bool) (used, total int64) {
	for _, group := range l.groups {
		n := int64(lo.CountBy(group.GPUs, test))
		if total += n; slices.ContainsFunc(group.Devices, func(d string) bool { return l.taken[d] }) {
			used += n
		}
	}
	return used, total
}

// charge is a draw, with the quota that it is on.
type charge struct {
	backend.QuotaUse
	quota backend.Quota
}

// charges is what one machine takes of the host.
func (l hostCapacity) charges(s shape) []charge {
	charges := []charge{
		{backend.QuotaUse{Quota: l.host + "/cpus", Amount: s.CPUs}, l.cpus},
		{backend.QuotaUse{Quota: l.host + "/memory-mib", Amount: s.MemoryMiB}, l.memory},
		{backend.QuotaUse{Quota: l.host + "/disk-gib/" + l.pool, Amount: s.DiskMiB / 1024}, l.disk},
	}
	if s.GPUs > 0 {
		used, total := l.gpus(s.matches)
		key := l.host + "/" + s.GPUModel + lo.Ternary(s.GPUMemoryMiB == 0, "", fmt.Sprint("-", s.GPUMemoryMiB))
		// First, since it is the shortage that a user would want to hear of.
		charges = slices.Insert(charges, 0, charge{backend.QuotaUse{Quota: key, Amount: s.GPUs}, l.quota(s.cards()+" GPUs", used, total)})
	}
	return charges
}

// reserve returns the IOMMU groups that a machine of the shape would get, or why the host has no room for it.
func (l hostCapacity) reserve(s shape) ([]hardware.Group, *backend.CapacityError) {
	for _, c := range l.charges(s) {
		if shortage := c.quota.Shortage(c.QuotaUse); shortage != nil {
			return nil, shortage
		}
	}
	if s.GPUs == 0 {
		return nil, nil
	}
	suitable := lo.Filter(l.groups, func(g hardware.Group, _ int) bool { return lo.EveryBy(g.GPUs, s.matches) })
	groups, ok := hardware.Pick(suitable, l.taken, s.GPUModel, 0, int(s.GPUs))
	if !ok {
		return nil, &backend.CapacityError{
			Reason: reasonGrouped, Scope: backend.Scope{Size: s.Name, Zone: l.host},
			Message: fmt.Sprintf("the free %s GPUs on host %s share IOMMU groups, and no choice of whole groups has exactly %d", s.cards(), l.host, s.GPUs),
		}
	}
	return groups, nil
}

// avoiding returns the ledger as it would be without the devices, if the shape fits that too.
func (l hostCapacity) avoiding(devices map[string]bool, s shape) hostCapacity {
	without := l
	without.taken = lo.Assign(l.taken, devices)
	_, shortage := without.reserve(s)
	return lo.Ternary(shortage == nil, without, l)
}
