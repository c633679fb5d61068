package catalog

import (
	"fmt"
	"math"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Node labels that NVIDIA's software obeys.
const (
	// labelPluginConfig names an entry in the device plug-in's ConfigMap, which the chart renders.
	labelPluginConfig = "nvidia.com/device-plugin.config"
	// labelMIGConfig tells the GPU Operator how to partition the cards.
	labelMIGConfig = "nvidia.com/mig.config"
	// labelDeployPlugin, when "false", keeps the GPU Operator's device plug-in off the node.
	labelDeployPlugin = "nvidia.com/gpu.deploy.device-plugin"
)

// migProfile is a way to partition a card, which has seven units of compute and eight of memory.
type migProfile struct{ instances, compute, memory int64 }

var migProfiles = map[string]migProfile{
	"MIG1g": {7, 1, 1},
	"MIG2g": {3, 2, 2},
	"MIG3g": {2, 3, 4},
	"MIG4g": {1, 4, 4},
	"MIG7g": {1, 7, 8},
}

// name returns NVIDIA's name for one instance on a card, such as 1g.10gb.
func (m migProfile) name(c Card) string {
	return fmt.Sprintf("%dg.%.0fgb", m.compute, math.Round(float64(c.MemoryMiB*m.memory)/8/1024))
}

// GPUSetup is what a class asks of GPUs.
type GPUSetup struct{ v1alpha1.GPU }

// OwnDriver reports whether the user installs the GPU driver, and AKS does not.
func (g GPUSetup) OwnDriver() bool { return g.Driver == "None" }

func (g GPUSetup) timeSlices() int64 { return int64(lo.FromPtr(lo.FromPtr(g.Sharing).TimeSlices)) }

func (g GPUSetup) mig() (migProfile, bool) {
	m, ok := migProfiles[lo.FromPtr(g.Sharing).MIGProfile]
	return m, ok
}

// offered returns the GPUs as pods will see them: through which plug-in, and as how many devices each.
func (g GPUSetup) offered(c Card) backend.GPU {
	gpu := c.GPU
	if gpu.Count == 0 {
		return gpu
	}
	gpu.Plugin = g.Plugin(c)
	if m, _ := g.mig(); g.unusable(c) == "" {
		gpu.Shares = max(m.instances, g.timeSlices())
	}
	return gpu
}

// Plugin says which software offers the cards to pods, as a value of v1alpha1.LabelGPUPlugin.
func (g GPUSetup) Plugin(c Card) string {
	switch {
	case c.Manufacturer != backend.NVIDIA:
		return v1alpha1.GPUPluginOperator
	case g.DRA:
		return v1alpha1.GPUPluginDRA
	case g.OwnDriver():
		return v1alpha1.GPUPluginOperator
	case g.DevicePlugin == "Managed":
		return v1alpha1.GPUPluginManaged
	default:
		return v1alpha1.GPUPluginExternal
	}
}

// unusable says why the cards cannot be set up as the class asks. It is empty if they can.
func (g GPUSetup) unusable(c Card) string {
	_, mig := g.mig()
	switch {
	case c.Count == 0:
		return ""
	case mig && !c.mig:
		return "cannot do gpu.sharing.migProfile " + g.Sharing.MIGProfile
	case mig && c.MemoryMiB == 0 && (g.DRA || g.OwnDriver()):
		return "needs its memoryMiB in gpu.sizes, which gives the MIG profile its name"
	case c.Manufacturer != backend.NVIDIA && g.timeSlices() > 0:
		return "cannot do gpu.sharing.timeSlices"
	case c.Manufacturer != backend.NVIDIA && g.DRA:
		return "cannot do gpu.dra"
	case c.grid && g.OwnDriver() && !g.AllowGRIDSizes:
		return "needs a GRID driver, which the GPU Operator does not bring by default (set gpu.allowGRIDSizes if you install one)"
	default:
		return ""
	}
}

// labels returns the node labels that configure NVIDIA's software. It omits keys that the class does not need, so a NodePool may set them.
func (g GPUSetup) labels(c Card) map[string]string {
	labels := map[string]string{}
	if c.Count == 0 || g.unusable(c) != "" {
		return labels
	}
	m, mig := g.mig()
	if mig && g.OwnDriver() {
		labels[labelMIGConfig] = "all-" + m.name(c)
	}
	switch plugin := g.Plugin(c); {
	case plugin == v1alpha1.GPUPluginDRA:
		labels[labelDeployPlugin] = "false"
	case g.timeSlices() > 0:
		labels[labelPluginConfig] = fmt.Sprint("time-slices-", g.timeSlices())
	case mig && plugin == v1alpha1.GPUPluginExternal:
		// Only an external plug-in needs this setting. AKS's plug-in and the GPU Operator's count each MIG instance as a GPU by default.
		labels[labelPluginConfig] = "mig-single"
	}
	return labels
}
