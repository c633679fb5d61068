package azuresim

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

// DRADriver is the driver of a VM's Devices.
const DRADriver = "gpu.nvidia.com"

// gpuModel describes an NVIDIA card as NVML reports it. sizes is a regular expression for the VM sizes that have the card.
type gpuModel struct {
	sizes                                    string
	product, brand, architecture, capability string
	memoryMiB                                int64
	// migGB maps a MIG profile's compute units to the gigabytes in its name. migUnitMiB is the memory of a one-unit instance.
	migGB      map[int]int
	migUnitMiB int64
}

var (
	mig40  = map[int]int{1: 5, 2: 10, 3: 20, 4: 20, 7: 40}
	mig80  = map[int]int{1: 10, 2: 20, 3: 40, 4: 40, 7: 80}
	mig94  = map[int]int{1: 12, 2: 24, 3: 47, 4: 47, 7: 94}
	mig141 = map[int]int{1: 18, 2: 35, 3: 71, 4: 71, 7: 141}

	gpuModels = []gpuModel{
		{`_t4_`, "Tesla T4", "Nvidia", "Turing", "7.5.0", 15360, nil, 0},
		{`_nc\d+r?s_v3`, "Tesla V100-PCIE-16GB", "Tesla", "Volta", "7.0.0", 16384, nil, 0},
		{`_nd40rs_v2`, "Tesla V100-SXM2-32GB", "Tesla", "Volta", "7.0.0", 32768, nil, 0},
		{`_nv6ads_a10`, "NVIDIA A10-4Q", "NvidiaVWS", "Ampere", "8.6.0", 4096, nil, 0},
		{`_nv12ads_a10`, "NVIDIA A10-8Q", "NvidiaVWS", "Ampere", "8.6.0", 8192, nil, 0},
		{`_(nv18|nc8)ads_a10_`, "NVIDIA A10-12Q", "NvidiaVWS", "Ampere", "8.6.0", 12288, nil, 0},
		{`_a10_`, "NVIDIA A10-24Q", "NvidiaVWS", "Ampere", "8.6.0", 24512, nil, 0},
		{`_nd\d+asr_(a100_)?v4`, "NVIDIA A100-SXM4-40GB", "Nvidia", "Ampere", "8.0.0", 40960, mig40, 4864},
		{`_nd.*_a100_|_nd96ams_v4`, "NVIDIA A100-SXM4-80GB", "Nvidia", "Ampere", "8.0.0", 81920, mig80, 9728},
		{`_a100_`, "NVIDIA A100 80GB PCIe", "Nvidia", "Ampere", "8.0.0", 81920, mig80, 9728},
		{`_nd.*_h100_`, "NVIDIA H100 80GB HBM3", "Nvidia", "Hopper", "9.0.0", 81559, mig80, 9984},
		{`_h100_`, "NVIDIA H100 NVL", "Nvidia", "Hopper", "9.0.0", 95830, mig94, 11008},
		{`_h200_`, "NVIDIA H200", "Nvidia", "Hopper", "9.0.0", 143771, mig141, 16384},
	}
	// unknownGPUModel is a made-up card for the sizes that match none of gpuModels.
	unknownGPUModel = gpuModel{product: "NVIDIA Graphics Device", brand: "Nvidia", architecture: "Unknown", capability: "10.0.0", memoryMiB: 16384}

	// migUnits has the compute units of one instance, for each of AKS's profiles.
	migUnits = map[string]int{"MIG1g": 1, "MIG2g": 2, "MIG3g": 3, "MIG4g": 4, "MIG7g": 7}
)

// gpuNode models a node's GPUs together with the device plug-in, GPU Operator or DRA driver that its labels select.
type gpuNode struct {
	catalog.GPUs
	model   gpuModel
	profile gpuProfile
	labels  map[string]string
	// units is the compute units of each MIG instance, or zero if the cards are not partitioned.
	units int
}

func newGPUNode(p *pool, v *vm) gpuNode {
	if v.noGPUs || v.release.broken || p.size.GPUs.Count == 0 {
		return gpuNode{}
	}
	n := gpuNode{GPUs: p.size.GPUs, model: unknownGPUModel, profile: effectiveGPUProfile(p.spec.GPUProfile), labels: p.spec.NodeLabels}
	for _, m := range gpuModels {
		if regexp.MustCompile("(?i)" + m.sizes).MatchString(p.size.Name) {
			n.model = m
			break
		}
	}
	if n.profile.Driver != driverNone {
		n.units = migUnits[p.spec.GPUInstanceProfile]
		return n
	}
	// AKS cannot partition a card without its own driver. The GPU Operator does, if the label names a MIG profile of this card.
	for units := range n.model.migGB {
		if n.labels["nvidia.com/mig.config"] == "all-"+n.model.migProfile(units) {
			n.units = units
		}
	}
	return n
}

func (m gpuModel) migProfile(units int) string { return fmt.Sprintf("%dg.%dgb", units, m.migGB[units]) }

// instances returns how many MIG instances fit in a card's seven compute units.
func (n gpuNode) instances() int { return 7 / n.units }

// advertised is the number of GPUs that the device plug-in reports.
func (n gpuNode) advertised() int {
	config, managed := n.labels["nvidia.com/device-plugin.config"], n.profile.NVIDIA.ManagementMode == "Managed"
	switch {
	case n.Vendor != catalog.NVIDIA:
		return n.Count
	case !managed && n.labels["nvidia.com/gpu.deploy.device-plugin"] == "false":
		return 0
	case n.units > 0 && (managed || n.profile.Driver == driverNone || config == "mig-single"):
		// These setups use the MIG strategy "single", which counts instances. By default the plug-in counts whole cards.
		return n.Count * n.instances()
	}
	if text, ok := strings.CutPrefix(config, "time-slices-"); ok && !managed {
		if replicas, err := strconv.Atoi(text); err == nil && replicas >= 2 {
			return n.Count * replicas
		}
		return 0 // The plug-in refuses to start with such a configuration.
	}
	return n.Count
}

// devices returns the devices that the DRA driver publishes. The driver runs only on nodes with its label.
func (n gpuNode) devices(node string) []resourcev1.Device {
	if n.Vendor != catalog.NVIDIA || n.labels["joiner.dev/gpu-plugin"] != "dra" {
		return nil
	}
	var devices []resourcev1.Device
	for i := range n.Count {
		name := fmt.Sprint("gpu-", i)
		uuid := deviceUUID("GPU", node, name)
		if n.units == 0 {
			devices = append(devices, n.model.device(name, n.model.memoryMiB, map[string]string{"type": "gpu", "uuid": uuid}))
			continue
		}
		profile := n.model.migProfile(n.units)
		// An instance of 3 compute units has the memory of 4, and one of 7 has the memory of 8.
		memoryMiB := n.model.migUnitMiB * int64(n.units+n.units%4/3)
		for j := range n.instances() {
			instance := fmt.Sprintf("%s-mig-%s-%d", name, strings.ReplaceAll(profile, ".", ""), j)
			devices = append(devices, n.model.device(instance, memoryMiB,
				map[string]string{"type": "mig", "uuid": deviceUUID("MIG", node, instance), "parentUUID": uuid, "profile": profile}))
		}
	}
	return devices
}

func (m gpuModel) device(name string, memoryMiB int64, own map[string]string) resourcev1.Device {
	d := resourcev1.Device{
		Name: name,
		Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"productName":           {StringValue: &m.product},
			"brand":                 {StringValue: &m.brand},
			"architecture":          {StringValue: &m.architecture},
			"cudaComputeCapability": {VersionValue: &m.capability},
			"driverVersion":         {VersionValue: new("580.95.5")},
			"cudaDriverVersion":     {VersionValue: new("13.0.0")},
		},
		Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: *quantity.NewQuantity(memoryMiB*miB, quantity.BinarySI)}},
	}
	for key, value := range own {
		d.Attributes[resourcev1.QualifiedName(key)] = resourcev1.DeviceAttribute{StringValue: &value}
	}
	return d
}

// deviceUUID stays the same across restarts, as a card's does.
func deviceUUID(kind, node, device string) string {
	return kind + "-" + stableGUID(node+"/"+device)
}
