package azuresim

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
)

// describeNode computes the labels, taints and resources of a VM's Node. Sim.report adds the state that changes more often.
func (s *Sim) describeNode(p *pool, v *vm) VM {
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
		if loss := v.gpuLoss; loss != nil {
			node.Allocatable[name] = *quantity.NewQuantity(int64(min(loss.left, count)), quantity.DecimalSI)
			if !loss.keepsCapacity {
				node.Capacity[name] = node.Allocatable[name]
			}
		}
	}
	node.Devices = gpus.devices(v.name)
	if v.gpuLoss != nil {
		node.Devices = node.Devices[:min(v.gpuLoss.left, len(node.Devices))]
	}
	for _, r := range v.extended {
		if !s.now.Before(v.firstBoot.Add(r.delay)) {
			amount := *quantity.NewQuantity(int64(r.count), quantity.DecimalSI)
			node.Capacity[r.name], node.Allocatable[r.name] = amount, amount
		}
	}
	return node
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

	// The firmware and the kernel keep about 4% and 150 MiB of the memory, which the kubelet never sees.
	nominal := int64(p.size.MemoryMiB) * miB
	memory := nominal/kiB*96/100*kiB - int64(150+v.lostMiB)*miB
	const evictionThreshold = 100 * miB
	set(corev1.ResourceMemory, memory, min(int64(20*p.spec.MaxPods+50)*miB, nominal/4)+evictionThreshold, quantity.BinarySI)

	// The file system takes 3.2% of the disk, and the kubelet reserves a tenth of the rest as its eviction threshold.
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
