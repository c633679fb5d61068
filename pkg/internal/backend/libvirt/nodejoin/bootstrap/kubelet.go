package bootstrap

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	mib     = 1 << 20
	maxPods = 110
)

// Kubelet holds a kubelet's pod limit, reserved resources and eviction thresholds.
type Kubelet struct {
	MaxPods            int64
	Reserved, Eviction corev1.ResourceList
}

// KubeletFor returns the kubelet settings for a machine, and a slightly low estimate of the capacity that its Node will report.
func KubeletFor(cpus, memoryMiB, diskBytes int64) (k Kubelet, capacity corev1.ResourceList) {
	// Subtract 2.5%, as the kernel's page structures take 1.6%, and 112 MiB for the kernel, the firmware and bounce buffers.
	usableMiB := max(0, memoryMiB-memoryMiB/40-112)
	// Subtract the boot partitions (512 MiB) and the file system's own tables (5%).
	diskMiB := max(0, diskBytes/mib-512) * 95 / 100
	k = Kubelet{
		MaxPods: maxPods,
		Reserved: corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewMilliQuantity(min(50+10*cpus, 1000), resource.DecimalSI),
			corev1.ResourceMemory:           mebibytes(min(160+memoryMiB/50, 4096)),
			corev1.ResourceEphemeralStorage: mebibytes(1024),
		},
		Eviction: corev1.ResourceList{
			corev1.ResourceMemory:           mebibytes(100),
			corev1.ResourceEphemeralStorage: mebibytes(diskMiB / 10),
		},
	}
	return k, corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(cpus, resource.DecimalSI),
		corev1.ResourceMemory:           mebibytes(usableMiB),
		corev1.ResourceEphemeralStorage: mebibytes(diskMiB),
		corev1.ResourcePods:             *resource.NewQuantity(maxPods, resource.DecimalSI),
	}
}

func mebibytes(n int64) resource.Quantity { return *resource.NewQuantity(n*mib, resource.BinarySI) }

// flag is a kubelet flag without its dashes. Joiner uses flags because they override the cluster's KubeletConfiguration.
type flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (f flag) String() string { return f.Name + "=" + f.Value }

// nonEmpty leaves out the flags that have no value.
func nonEmpty(flags ...flag) []flag {
	return slices.DeleteFunc(flags, func(f flag) bool { return f.Value == "" })
}

func (k Kubelet) flags() []flag {
	var pods string
	if k.MaxPods > 0 {
		pods = strconv.FormatInt(k.MaxPods, 10)
	}
	var reserved, eviction []string
	for _, name := range slices.Sorted(maps.Keys(k.Reserved)) {
		reserved = append(reserved, string(name)+"="+new(k.Reserved[name]).String())
	}
	if q, ok := k.Eviction[corev1.ResourceMemory]; ok {
		eviction = append(eviction, "memory.available<"+q.String())
	}
	if q, ok := k.Eviction[corev1.ResourceEphemeralStorage]; ok {
		// The flag replaces all default thresholds, so those for images and inodes are set again.
		eviction = append(eviction, "nodefs.available<"+q.String(), "imagefs.available<"+q.String(), "nodefs.inodesFree<5%", "imagefs.inodesFree<5%")
	}
	return nonEmpty(flag{"max-pods", pods}, flag{"kube-reserved", strings.Join(reserved, ",")}, flag{"eviction-hard", strings.Join(eviction, ",")})
}
