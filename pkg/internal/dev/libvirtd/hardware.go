package libvirtd

import (
	"fmt"
	"strings"
)

// writeHardware writes the parts of /proc and /sys from which libvirt learns the host's size and devices.
func writeHardware(w *fileWriter, o Options) {
	kiB := o.MemoryMiB << 10
	w.file("meminfo", fmt.Sprintf("MemTotal: %d kB\nMemFree: %[1]d kB\nMemAvailable: %[1]d kB\nBuffers: 0 kB\nCached: 0 kB\n", kiB))
	w.folder("sys/class/net")
	w.folder("sys/devices/virtual/net")
	w.folder("sys/bus/pci/devices")

	const cpu, node = "sys/devices/system/cpu/", "sys/devices/system/node/"
	for _, name := range []string{cpu + "online", cpu + "present", cpu + "possible", node + "node0/cpulist"} {
		w.file(name, fmt.Sprintf("0-%d\n", o.CPUs-1))
	}
	for i := range o.CPUs {
		topology := fmt.Sprintf("%scpu%d/topology/", cpu, i)
		w.file(topology+"physical_package_id", "0\n")
		w.file(topology+"core_id", fmt.Sprintln(i))
		w.file(topology+"thread_siblings_list", fmt.Sprintln(i))
		w.link(fmt.Sprintf("%snode0/cpu%d", node, i), fmt.Sprintf("../../cpu/cpu%d", i))
	}
	w.file(node+"online", "0\n")
	w.file(node+"node0/distance", "10\n")
	w.file(node+"node0/cpumap", cpuMask(o.CPUs))
	w.file(node+"node0/meminfo", fmt.Sprintf("Node 0 MemTotal: %d kB\nNode 0 MemFree: %[1]d kB\n", kiB))

	for _, device := range o.PCI {
		writePCIDevice(w, device)
	}
}

// cpuMask has a bit for each CPU, in the kernel's format: 32-bit words in hex, the highest first.
func cpuMask(cpus int64) string {
	first := uint64(1)<<((cpus-1)%32+1) - 1
	return fmt.Sprintf("%08x%s\n", first, strings.Repeat(",ffffffff", int(cpus-1)/32))
}

func writePCIDevice(w *fileWriter, d PCIDevice) {
	device := "devices/pci0000:00/" + d.Address
	group := fmt.Sprintf("kernel/iommu_groups/%d", d.IOMMUGroup)
	uevent := fmt.Sprintf("PCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s\n", d.Class, d.Vendor, d.Product, d.Address)
	if d.Driver != "" {
		uevent += "DRIVER=" + d.Driver + "\n"
		w.folder("sys/bus/pci/drivers/" + d.Driver)
		w.link("sys/"+device+"/driver", "../../../bus/pci/drivers/"+d.Driver)
	}
	for name, content := range map[string]string{
		"uevent":    uevent,
		"vendor":    fmt.Sprintf("0x%04x\n", d.Vendor),
		"device":    fmt.Sprintf("0x%04x\n", d.Product),
		"class":     fmt.Sprintf("0x%06x\n", d.Class),
		"numa_node": fmt.Sprintln(d.NUMANode),
		"config":    string(make([]byte, 256)),
	} {
		w.file("sys/"+device+"/"+name, content)
	}
	w.link("sys/"+device+"/subsystem", "../../../bus/pci")
	w.link("sys/"+device+"/iommu_group", "../../../"+group)
	w.link("sys/bus/pci/devices/"+d.Address, "../../../"+device)
	w.link("sys/"+group+"/devices/"+d.Address, "../../../../"+device)
}
