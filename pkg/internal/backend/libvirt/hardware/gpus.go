package hardware

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// GPU is one card.
type GPU struct {
	Address, Manufacturer, Model string
	// MemoryMiB is zero for a card that Joiner does not know.
	MemoryMiB int64
}

// Group is an IOMMU group, which a guest gets whole or not at all.
type Group struct {
	// Devices are the addresses of all its members but bridges, which stay with the host.
	Devices  []string
	GPUs     []GPU
	NUMANode int
}

// GPUs returns the groups whose GPUs are all bound to vfio or listed, and that hold nothing that the host uses.
// The notes say why any other GPU is not on offer.
func GPUs(facts Facts, listed []string) (groups []Group, notes []string) {
	if facts.DevicesFault != "" {
		return nil, []string{"no GPU is on offer, because libvirt does not list the host's devices: " + facts.DevicesFault}
	}
	for _, address := range listed {
		if !slices.ContainsFunc(facts.Devices, func(d Device) bool { return d.Address == address && d.isGPU() }) {
			notes = append(notes, fmt.Sprintf("gpus lists %s, and the host has no GPU there", address))
		}
	}
	members := lo.GroupBy(lo.Reject(facts.Devices, func(d Device, _ int) bool { return d.isBridge() }), func(d Device) int { return d.IOMMUGroup })
	// Cards that are kept for one reason share a note.
	var reasons []string
	kept, offered := map[string][]string{}, map[int]bool{}
	for _, d := range facts.Devices {
		if !d.isGPU() || offered[d.IOMMUGroup] {
			continue
		}
		if reason := whyKeptByHost(d, members[d.IOMMUGroup], listed); reason != "" {
			reasons, kept[reason] = append(reasons, reason), append(kept[reason], d.Address)
			continue
		}
		offered[d.IOMMUGroup] = true
		groups = append(groups, groupOf(members[d.IOMMUGroup]))
	}
	for _, reason := range lo.Uniq(reasons) {
		notes = append(notes, fmt.Sprintf("GPU %s not on offer: %s", strings.Join(kept[reason], ", "), reason))
	}
	return groups, notes
}

// whyKeptByHost returns why a GPU must stay with the host, if it must.
func whyKeptByHost(gpu Device, group []Device, listed []string) string {
	given := func(d Device) bool { return d.onVFIO() || slices.Contains(listed, d.Address) }
	switch {
	case gpu.IOMMUGroup == NoGroup:
		return "no IOMMU group (turn the IOMMU on in the host's firmware and kernel)"
	case !given(gpu):
		return "neither bound to vfio-pci nor listed in gpus"
	case gpu.Shared:
		return "split by SR-IOV, and only whole cards are passed through"
	}
	for _, d := range group {
		// Listing a card gives its audio and USB functions with it.
		onListedCard := slices.ContainsFunc(group, func(card Device) bool {
			return card.isGPU() && card.slot() == d.slot() && slices.Contains(listed, card.Address)
		})
		switch {
		case d.isDisplay() && (!d.isGPU() || !given(d) || d.Shared):
			// The host's console needs no driver.
			return fmt.Sprintf("in one IOMMU group with %s, which the host keeps", d.Address)
		case !d.onVFIO() && !onListedCard && d.Driver != "" && d.Driver != "pci-stub":
			return fmt.Sprintf("in one IOMMU group with %s, which the host's %s driver uses", d.Address, d.Driver)
		}
	}
	return ""
}

func groupOf(members []Device) Group {
	group := Group{NUMANode: members[0].NUMANode}
	for _, d := range members {
		if group.Devices = append(group.Devices, d.Address); d.isGPU() {
			group.GPUs = append(group.GPUs, identify(d))
		}
	}
	return group
}

// isDisplay includes AMD's data-centre cards, which call themselves accelerators.
func (d Device) isDisplay() bool {
	const display, accelerator = 0x03, 0x12
	return d.Class>>16 == display || d.Class>>16 == accelerator && d.Vendor == amd
}

// isGPU leaves out the likes of a management controller's screen.
func (d Device) isGPU() bool { return d.isDisplay() && manufacturers[d.Vendor] != "" }

func (d Device) isBridge() bool {
	const host, pciToPCI = 0x0600, 0x0604
	return d.Class>>8 == host || d.Class>>8 == pciToPCI
}

// onVFIO includes the variant drivers, such as nvgrace_gpu_vfio_pci.
func (d Device) onVFIO() bool {
	return strings.HasSuffix(strings.ReplaceAll(d.Driver, "_", "-"), "vfio-pci")
}

func (d Device) slot() string {
	slot, _, _ := strings.Cut(d.Address, ".")
	return slot
}
