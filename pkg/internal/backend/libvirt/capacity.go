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
	reasonHostFull        = "HostFull"
	reasonGPUsShareGroups = "GPUsShareGroups"
)

// poolSpace is the size and the free space of a storage pool.
type poolSpace struct{ totalGiB, freeGiB int64 }

// hostCapacity is a host's resources and how much of them its domains use. Stopped domains and other people's
// domains count too, because a domain that someone starts later must not find its memory or its GPU given away.
type hostCapacity struct {
	host, pool         string
	cpus, memory, disk backend.Quota
	groups             []hardware.Group
	// taken holds the PCI addresses of the devices that are assigned to domains.
	taken map[string]bool
	// notes tell the user why some of the host's GPUs cannot be given to guests.
	notes []string
}

func newHostCapacity(spec v1alpha1.LibvirtHost, facts hardware.Facts, guests []guest, pool poolSpace) hostCapacity {
	reservedMiB := 1024 + facts.MemoryMiB/50
	if spec.ReservedMemory != nil {
		reservedMiB = spec.ReservedMemory.Value() / mebibyte
	}
	hc := hostCapacity{host: spec.Name, pool: poolOf(spec), taken: map[string]bool{}}
	hc.cpus = hc.quota("CPUs", 0, max(facts.CPUs-int64(spec.ReservedCPUs), 0))
	hc.memory = hc.quota("MiB of memory", 0, max(facts.MemoryMiB-reservedMiB, 0))
	// Disks are sparse, so only what has been written counts as used.
	hc.disk = hc.quota("GiB in the pool "+hc.pool, pool.totalGiB-pool.freeGiB, pool.totalGiB)
	hc.groups, hc.notes = hardware.GPUs(facts, spec.GPUs)
	for _, g := range guests {
		hc.cpus.Used += g.CPUs
		hc.memory.Used += g.MemoryMiB
		for _, device := range g.Devices {
			hc.taken[device] = true
		}
	}
	return hc
}

func (hc hostCapacity) quota(what string, used, limit int64) backend.Quota {
	return backend.Quota{Used: used, Limit: limit, Name: what + " on host " + hc.host, Reason: reasonHostFull, Remedy: "free some, or add a host to the NodeClass"}
}

// matches reports whether the shape can use the GPU. Memory is compared only if it is known for both.
func (s shape) matches(g hardware.GPU) bool {
	return g.Model == s.GPUModel && (s.GPUMemoryMiB == 0 || g.MemoryMiB == 0 || g.MemoryMiB == s.GPUMemoryMiB)
}

// countGPUs counts the GPUs that pass the test. A GPU counts as used if any device in its IOMMU group is assigned.
func (hc hostCapacity) countGPUs(test func(hardware.GPU) bool) (used, total int64) {
	for _, group := range hc.groups {
		n := int64(lo.CountBy(group.GPUs, test))
		if total += n; slices.ContainsFunc(group.Devices, func(d string) bool { return hc.taken[d] }) {
			used += n
		}
	}
	return used, total
}

// demand pairs the amount that one machine needs with the quota that the amount counts against.
type demand struct {
	backend.QuotaUse
	quota backend.Quota
}

// demands lists the host resources that one machine of the shape needs.
func (hc hostCapacity) demands(s shape) []demand {
	demands := []demand{
		{backend.QuotaUse{Quota: hc.host + "/cpus", Amount: s.CPUs}, hc.cpus},
		{backend.QuotaUse{Quota: hc.host + "/memory-mib", Amount: s.MemoryMiB}, hc.memory},
		{backend.QuotaUse{Quota: hc.host + "/disk-gib/" + hc.pool, Amount: s.DiskMiB / 1024}, hc.disk},
	}
	if s.GPUs > 0 {
		used, total := hc.countGPUs(s.matches)
		key := hc.host + "/" + s.GPUModel + lo.Ternary(s.GPUMemoryMiB == 0, "", fmt.Sprint("-", s.GPUMemoryMiB))
		// GPUs go first: fit reports only the first shortage, and a lack of GPUs matters most to the user.
		demands = slices.Insert(demands, 0, demand{backend.QuotaUse{Quota: key, Amount: s.GPUs}, hc.quota(s.gpuKind()+" GPUs", used, total)})
	}
	return demands
}

// fit returns the IOMMU groups that a machine of the shape would get, or why the host has no room for it. It reserves nothing.
func (hc hostCapacity) fit(s shape) ([]hardware.Group, *backend.CapacityError) {
	for _, c := range hc.demands(s) {
		if shortage := c.quota.Shortage(c.QuotaUse); shortage != nil {
			return nil, shortage
		}
	}
	if s.GPUs == 0 {
		return nil, nil
	}
	groups, ok := hardware.Pick(hc.groups, hc.taken, s.matches, int(s.GPUs))
	if !ok {
		return nil, &backend.CapacityError{
			Cause: backend.Cause{Reason: reasonGPUsShareGroups, Detail: fmt.Sprintf("the free %s GPUs on host %s share IOMMU groups, and no choice of whole groups has exactly %d", s.gpuKind(), hc.host, s.GPUs)},
			Scope: backend.Scope{Size: s.Name, Zone: hc.host},
		}
	}
	return groups, nil
}

// preferWithout returns a copy in which the devices count as taken, or hc itself if the shape would not fit without them.
func (hc hostCapacity) preferWithout(devices map[string]bool, s shape) hostCapacity {
	without := hc
	without.taken = lo.Assign(hc.taken, devices)
	_, shortage := without.fit(s)
	return lo.Ternary(shortage == nil, without, hc)
}
