package azuresim

import (
	"maps"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/azuresim/catalog"
)

const aksLabelPrefix = "kubernetes.azure.com/"

// describe works out the Node that a machine registers.
func (s *Sim) describe(p *pool, v *vm) VM {
	node := VM{
		NodeName:             v.name,
		Pool:                 p.agentPool(),
		ProviderID:           "azure://" + vmID(strings.ToLower(s.nodeGroup), p, v),
		InternalIP:           v.ip,
		Labels:               s.labels(p, v),
		Taints:               parseTaints(p.spec.NodeTaints),
		InitializationTaints: parseTaints(p.spec.initializationTaints),
		KubeletVersion:       "v" + v.version.String(),
		Arch:                 p.size.Arch,
	}
	node.Capacity, node.Allocatable = resources(p, v)
	gpus := newGPUNode(p, v)
	if count := gpus.advertised(); count > 0 {
		name, amount := corev1.ResourceName(gpus.Vendor+".com/gpu"), *quantity.NewQuantity(int64(count), quantity.DecimalSI)
		node.Capacity[name], node.Allocatable[name] = amount, amount
	}
	node.Devices = gpus.devices(v.name)
	return node
}

// zoneLabel turns the API's spelling of a zone into Kubernetes'.
func (s *Sim) zoneLabel(zone string) string {
	if zone == "" {
		return "0"
	}
	return s.Region() + "-" + zone
}

// labels adds to the pool's labels those of AKS, the kubelet, the cloud node manager and the disk driver.
func (s *Sim) labels(p *pool, v *vm) map[string]string {
	zone, diskZone := s.zoneLabel(v.zone), ""
	if v.zone != "" {
		diskZone = zone
	}
	labels := map[string]string{}
	maps.Copy(labels, p.spec.NodeLabels)
	maps.Copy(labels, map[string]string{
		corev1.LabelHostname:                v.name,
		corev1.LabelOSStable:                "linux",
		corev1.LabelArchStable:              p.size.Arch,
		corev1.LabelInstanceTypeStable:      p.spec.VMSize,
		corev1.LabelTopologyRegion:          s.Region(),
		corev1.LabelTopologyZone:            zone,
		"beta.kubernetes.io/os":             "linux",
		"beta.kubernetes.io/arch":           p.size.Arch,
		corev1.LabelInstanceType:            p.spec.VMSize,
		corev1.LabelFailureDomainBetaRegion: s.Region(),
		corev1.LabelFailureDomainBetaZone:   zone,
		"topology.disk.csi.azure.com/zone":  diskZone,
	})
	for key, value := range s.aksLabels(p, v) {
		labels[aksLabelPrefix+key] = value
		switch key {
		case "agentpool", "storageprofile", "storagetier", "accelerator":
			labels[key] = value // These predate the prefix.
		}
	}
	return labels
}

func (s *Sim) aksLabels(p *pool, v *vm) map[string]string {
	labels := map[string]string{
		"agentpool":          p.agentPool(),
		"cluster":            s.nodeGroup,
		"mode":               strings.ToLower(p.spec.Mode),
		"role":               "agent",
		"priority":           "regular",
		"nodepool-type":      p.spec.Type,
		"node-image-version": p.image(v.release),
		"os-sku":             p.spec.OSSKU,
		"os-sku-requested":   p.spec.OSSKU,
		"os-sku-effective":   imageFamilies[p.spec.OSSKU].effective,
		"sku-cpu":            strconv.Itoa(p.size.CPUs),
		"sku-memory":         strconv.Itoa(p.size.MemoryMiB),
		"storageprofile":     strings.ToLower(p.spec.OSDiskType),
		"storagetier":        "Standard_LRS",
		"network-name":       "aks-vnet",
		"network-subnet":     "aks-subnet",
	}
	if p.spec.spot() {
		labels["priority"] = "spot"
	}
	if p.size.PremiumIO && p.spec.OSDiskType == diskManaged {
		labels["storagetier"] = "Premium_LRS"
	}
	if p.size.GPUs.Vendor == catalog.NVIDIA {
		labels["accelerator"] = catalog.NVIDIA
	}
	if ptr.Deref(p.spec.EnableFIPS, false) {
		labels["fips_enabled"] = "true"
	}
	if id := p.spec.VnetSubnetID; id != "" {
		labels["network-name"], labels["network-subnet"] = path.Base(path.Dir(path.Dir(id))), path.Base(id)
	}
	return labels
}

const (
	kiB int64 = 1 << 10
	miB int64 = 1 << 20
	giB int64 = 1 << 30
)

// resources follows the reservations that AKS documents for Kubernetes 1.29 and later.
func resources(p *pool, v *vm) (capacity, allocatable corev1.ResourceList) {
	capacity, allocatable = corev1.ResourceList{}, corev1.ResourceList{}
	set := func(name corev1.ResourceName, total, reserved int64, format quantity.Format) {
		capacity[name] = *quantity.NewQuantity(total, format)
		allocatable[name] = *quantity.NewQuantity(max(total-reserved, 0), format)
	}

	cpus := int64(p.size.CPUs)
	capacity[corev1.ResourceCPU] = *quantity.NewQuantity(cpus, quantity.DecimalSI)
	allocatable[corev1.ResourceCPU] = *quantity.NewMilliQuantity(1000*cpus-reservedMilliCPU(cpus), quantity.DecimalSI)

	// The firmware and the kernel keep a part, which the kubelet never sees.
	nominal := int64(p.size.MemoryMiB) * miB
	memory := nominal/kiB*96/100*kiB - int64(150+v.lostMiB)*miB
	const evictionThreshold = 100 * miB
	set(corev1.ResourceMemory, memory, min(int64(20*p.spec.MaxPods+50)*miB, nominal/4)+evictionThreshold, quantity.BinarySI)

	// The file system keeps a part of the disk, and eviction starts at a tenth free.
	diskGiB := p.spec.OSDiskSizeGB
	if p.spec.KubeletDiskType == diskTemporary {
		diskGiB = p.size.TempDiskGiB
	}
	storage := int64(diskGiB) * giB / kiB * 968 / 1000 * kiB
	set(corev1.ResourceEphemeralStorage, storage, storage/10, quantity.BinarySI)

	set(corev1.ResourcePods, int64(p.spec.MaxPods), 0, quantity.DecimalSI)
	return capacity, allocatable
}

// reservedMilliCPU is 60m of the first core, 40m of the second, 20m of the next two and 10m of the rest.
func reservedMilliCPU(cpus int64) int64 {
	return 60 + 40*min(cpus-1, 1) + 20*min(max(cpus-2, 0), 2) + 10*max(cpus-4, 0)
}
