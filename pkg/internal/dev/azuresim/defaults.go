package azuresim

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

const (
	spotKey   = LabelPrefix + "scalesetpriority"
	spotTaint = spotKey + "=spot:NoSchedule"

	defaultDiskGiB      = 128
	maxEphemeralDiskGiB = 2040
)

// setDefaults fills in the defaults that AKS gives a new pool or machine.
func (s *Sim) setDefaults(spec *poolProperties, size *catalog.Size) {
	spec.Count = cmp.Or(spec.Count, new(1))
	spec.Mode = cmp.Or(spec.Mode, modeUser)
	spec.Type = cmp.Or(spec.Type, scaleSets)
	spec.OSType = cmp.Or(spec.OSType, "Linux")
	spec.OSSKU = cmp.Or(spec.OSSKU, "Ubuntu")
	spec.KubeletDiskType = cmp.Or(spec.KubeletDiskType, "OS")
	spec.ScaleDownMode = cmp.Or(spec.ScaleDownMode, "Delete")
	spec.OrchestratorVersion = cmp.Or(spec.OrchestratorVersion, minorOf(s.controlPlane()))
	spec.EnableFIPS = cmp.Or(spec.EnableFIPS, new(false))
	spec.EnableAutoScaling = cmp.Or(spec.EnableAutoScaling, new(false))
	spec.EnableNodePublicIP = cmp.Or(spec.EnableNodePublicIP, new(false))
	spec.UpgradeSettings = withUpgradeDefaults(spec.UpgradeSettings)
	spec.SecurityProfile = cmp.Or(spec.SecurityProfile, &securityProfile{})
	spec.SecurityProfile.SSHAccess = cmp.Or(spec.SecurityProfile.SSHAccess, "LocalUser")
	if spec.PodSubnetID != "" {
		spec.PodIPAllocationMode = cmp.Or(spec.PodIPAllocationMode, dynamicIndividual)
	}
	spec.MaxPods = cmp.Or(spec.MaxPods, s.defaultMaxPods(spec))
	if spec.spot() {
		spec.ScaleSetEvictionPolicy = cmp.Or(spec.ScaleSetEvictionPolicy, "Delete")
		spec.SpotMaxPrice = cmp.Or(spec.SpotMaxPrice, new(-1.0))
	} else {
		spec.ScaleSetPriority, spec.ScaleSetEvictionPolicy, spec.SpotMaxPrice = "", "", nil
	}
	addSpotLabelAndTaint(spec)
	setDiskDefaults(spec, size)
}

func setDiskDefaults(spec *poolProperties, size *catalog.Size) {
	if spec.OSDiskType == "" {
		spec.OSDiskType = diskManaged
		if cmp.Or(spec.OSDiskSizeGB, defaultDiskGiB) <= min(size.EphemeralGiB, maxEphemeralDiskGiB) {
			spec.OSDiskType = diskEphemeral
		}
	}
	switch {
	case spec.OSDiskSizeGB != 0:
	case spec.OSDiskType == diskEphemeral:
		spec.OSDiskSizeGB = min(max(size.TempDiskGiB, defaultDiskGiB), maxEphemeralDiskGiB)
	case size.CPUs >= 64:
		spec.OSDiskSizeGB = 1024
	case size.CPUs >= 16:
		spec.OSDiskSizeGB = 512
	case size.CPUs >= 8:
		spec.OSDiskSizeGB = 256
	default:
		spec.OSDiskSizeGB = defaultDiskGiB
	}
}

// addSpotLabelAndTaint adds the label and the taint that AKS puts on every spot pool.
func addSpotLabelAndTaint(spec *poolProperties) {
	if !spec.spot() {
		return
	}
	labels := map[string]string{spotKey: "spot"}
	maps.Copy(labels, spec.NodeLabels)
	spec.NodeLabels = labels
	if !slices.Contains(spec.NodeTaints, spotTaint) {
		spec.NodeTaints = append(slices.Clone(spec.NodeTaints), spotTaint)
	}
}

func withUpgradeDefaults(given *upgradeSettings) *upgradeSettings {
	settings := ptr.Deref(given, upgradeSettings{})
	settings.MaxSurge = cmp.Or(settings.MaxSurge, "10%")
	settings.MaxUnavailable = cmp.Or(settings.MaxUnavailable, "0")
	return &settings
}

// effectiveGPUProfile returns the profile with its defaults filled in. AKS leaves these defaults out of its replies.
func effectiveGPUProfile(given *gpuProfile) gpuProfile {
	profile := ptr.Deref(given, gpuProfile{})
	profile.Driver = cmp.Or(profile.Driver, "Install")
	profile.NVIDIA.ManagementMode = cmp.Or(profile.NVIDIA.ManagementMode, "Unmanaged")
	return profile
}
