package aks

import (
	"fmt"
	"math"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Node labels that NVIDIA's software obeys.
const (
	// labelPluginConfig names an entry in the device plug-in's ConfigMap, which the chart renders.
	labelPluginConfig = "nvidia.com/device-plugin.config"
	// labelMIGConfig tells the GPU Operator how to cut the cards.
	labelMIGConfig = "nvidia.com/mig.config"
	// labelDeployPlugin, when "false", keeps the GPU Operator's device plug-in off the node.
	labelDeployPlugin = "nvidia.com/gpu.deploy.device-plugin"
)

// migProfile is a way to cut a card, which has seven units of compute and eight of memory.
type migProfile struct{ instances, compute, memory int64 }

var migProfiles = map[string]migProfile{
	"MIG1g": {7, 1, 1},
	"MIG2g": {3, 2, 2},
	"MIG3g": {2, 3, 4},
	"MIG4g": {1, 4, 4},
	"MIG7g": {1, 7, 8},
}

// name is NVIDIA's for one instance on a card, such as 1g.10gb.
func (m migProfile) name(c card) string {
	return fmt.Sprintf("%dg.%.0fgb", m.compute, math.Round(float64(c.MemoryMiB*m.memory)/8/1024))
}

// gpuSetup is what a class asks of GPUs.
type gpuSetup struct{ v1alpha1.GPU }

func (g gpuSetup) ownDriver() bool { return g.Driver == string(acs.GPUDriverNone) }

func (g gpuSetup) timeSlices() int64 { return int64(lo.FromPtr(lo.FromPtr(g.Sharing).TimeSlices)) }

func (g gpuSetup) mig() (migProfile, bool) {
	m, ok := migProfiles[lo.FromPtr(g.Sharing).MIGProfile]
	return m, ok
}

// offered adds to the hardware how pods get at it.
func (g gpuSetup) offered(c card) backend.GPU {
	gpu := c.GPU
	if gpu.Count == 0 {
		return gpu
	}
	gpu.Plugin = g.plugin(c)
	if m, _ := g.mig(); g.unusable(c) == "" {
		gpu.Shares = max(m.instances, g.timeSlices())
	}
	return gpu
}

func (g gpuSetup) plugin(c card) string {
	switch {
	case c.Manufacturer != backend.NVIDIA:
		return v1alpha1.GPUPluginOperator
	case g.DRA:
		return v1alpha1.GPUPluginDRA
	case g.ownDriver():
		return v1alpha1.GPUPluginOperator
	case g.DevicePlugin == string(acs.ManagementModeManaged):
		return v1alpha1.GPUPluginManaged
	default:
		return v1alpha1.GPUPluginExternal
	}
}

// unusable says why the cards cannot be set up as asked, if so.
func (g gpuSetup) unusable(c card) string {
	_, mig := g.mig()
	switch {
	case c.Count == 0:
		return ""
	case mig && !c.mig:
		return "cannot do gpu.sharing.migProfile " + g.Sharing.MIGProfile
	case mig && c.MemoryMiB == 0 && (g.DRA || g.ownDriver()):
		return "needs its memoryMiB in gpu.sizes, which gives the MIG profile its name"
	case c.Manufacturer != backend.NVIDIA && g.timeSlices() > 0:
		return "cannot do gpu.sharing.timeSlices"
	case c.Manufacturer != backend.NVIDIA && g.DRA:
		return "cannot do gpu.dra"
	case c.grid && g.ownDriver() && !g.AllowGRIDSizes:
		return "needs a GRID driver, which the GPU Operator does not bring by default (set gpu.allowGRIDSizes if you install one)"
	default:
		return ""
	}
}

// labels configure NVIDIA's software. A key that the class has no use for is left to the NodePool.
func (g gpuSetup) labels(c card) map[string]string {
	labels := map[string]string{}
	if c.Count == 0 || g.unusable(c) != "" {
		return labels
	}
	m, mig := g.mig()
	if mig && g.ownDriver() {
		labels[labelMIGConfig] = "all-" + m.name(c)
	}
	switch plugin := g.plugin(c); {
	case plugin == v1alpha1.GPUPluginDRA:
		labels[labelDeployPlugin] = "false"
	case g.timeSlices() > 0:
		labels[labelPluginConfig] = fmt.Sprint("time-slices-", g.timeSlices())
	case mig && plugin == v1alpha1.GPUPluginExternal:
		// AKS's plug-in and the operator's count each instance as a GPU without being told.
		labels[labelPluginConfig] = "mig-single"
	}
	return labels
}

func (g gpuSetup) poolProfile(c card) *acs.GPUProfile {
	switch {
	case c.Count == 0:
		return nil
	case c.Manufacturer != backend.NVIDIA || g.ownDriver():
		return &acs.GPUProfile{Driver: new(acs.GPUDriverNone)}
	case g.plugin(c) == v1alpha1.GPUPluginManaged:
		return &acs.GPUProfile{Driver: new(acs.GPUDriverInstall), Nvidia: &acs.NvidiaGPUProfile{ManagementMode: new(acs.ManagementModeManaged)}}
	default:
		return &acs.GPUProfile{Driver: new(acs.GPUDriverInstall)}
	}
}

// instanceProfile asks AKS to cut the cards, which it can do only with its own driver.
func (g gpuSetup) instanceProfile(c card) *acs.GPUInstanceProfile {
	if _, mig := g.mig(); !mig || c.Count == 0 || g.ownDriver() {
		return nil
	}
	return new(acs.GPUInstanceProfile(g.Sharing.MIGProfile))
}

func (g gpuSetup) healthCheck() backend.Check {
	const conditionType = v1alpha1.ConditionGPUHealthReported
	if g.ownDriver() {
		return check(conditionType, "NoGPUHealthChecks", "AKS checks no GPU with gpu.driver None, so a node with a failed GPU is repaired only if its GPU count drops; "+
			"use driver Install, or run a detector of your own that sets node conditions such as GPUMissing and XIDErrors")
	}
	reported := backend.Passed(conditionType)
	reported.Message = "AKS checks NVIDIA GPUs; nothing checks AMD's"
	return reported
}
