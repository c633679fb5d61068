package azuresim

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

// checkEnums refuses unknown values of enum fields. AKS accepts any letter case, so it also normalizes the case in spec.
func checkEnums(spec *poolProperties) *reply {
	type enum struct {
		field   string
		value   *string
		allowed []string
	}
	enums := []enum{
		{"mode", &spec.Mode, []string{modeSystem, modeUser}},
		{"type", &spec.Type, []string{scaleSets}},
		{"osType", &spec.OSType, []string{"Linux"}},
		{"osSKU", &spec.OSSKU, slices.Sorted(maps.Keys(imageFamilies))},
		{"osDiskType", &spec.OSDiskType, []string{diskEphemeral, diskManaged}},
		{"kubeletDiskType", &spec.KubeletDiskType, []string{"OS", diskTemporary}},
		{"scaleSetPriority", &spec.ScaleSetPriority, []string{"Regular", prioritySpot}},
		{"scaleSetEvictionPolicy", &spec.ScaleSetEvictionPolicy, []string{"Delete", "Deallocate"}},
		{"scaleDownMode", &spec.ScaleDownMode, []string{"Delete", "Deallocate"}},
		{"podIPAllocationMode", &spec.PodIPAllocationMode, []string{dynamicIndividual, staticBlock}},
		{"gpuInstanceProfile", &spec.GPUInstanceProfile, slices.Sorted(maps.Keys(migUnits))},
	}
	if g := spec.GPUProfile; g != nil {
		enums = append(enums,
			enum{"gpuProfile.driver", &g.Driver, []string{"Install", driverNone}},
			enum{"gpuProfile.nvidia.managementMode", &g.NVIDIA.ManagementMode, []string{"Managed", "Unmanaged"}})
	}
	if k := spec.KubeletConfig; k != nil {
		enums = append(enums,
			enum{"kubeletConfig.cpuManagerPolicy", &k.CPUManagerPolicy, []string{"none", "static"}},
			enum{"kubeletConfig.topologyManagerPolicy", &k.TopologyManagerPolicy, []string{"none", "best-effort", "restricted", "single-numa-node"}})
	}
	if p := spec.SecurityProfile; p != nil {
		enums = append(enums, enum{"securityProfile.sshAccess", &p.SSHAccess, []string{"LocalUser", "Disabled", "EntraId"}})
	}
	if u := spec.UpgradeSettings; u != nil {
		enums = append(enums, enum{"upgradeSettings.undrainableNodeBehavior", &u.UndrainableNodeBehavior, []string{"Cordon", "Schedule"}})
	}
	for _, e := range enums {
		if *e.value == "" {
			continue
		}
		canonical, ok := findFold(e.allowed, *e.value)
		if !ok {
			return invalid(e.field, "%s is %q, and must be one of %s.", e.field, *e.value, strings.Join(e.allowed, ", "))
		}
		*e.value = canonical
	}
	return nil
}

func findFold(values []string, value string) (string, bool) {
	return lo.Find(values, func(v string) bool { return strings.EqualFold(v, value) })
}

const resourceIDPrefix = `(?i)^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/`

var (
	subnetID      = regexp.MustCompile(resourceIDPrefix + `Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$`)
	reservationID = regexp.MustCompile(resourceIDPrefix + `Microsoft\.Compute/capacityReservationGroups/[^/]+$`)
	nodeAmount    = regexp.MustCompile(`^(\d+|(\d\d?|100)%)$`)
)

// checkSpec applies the rules that hold for every write of a pool. The spec must have its defaults filled in.
func checkSpec(spec *poolProperties) *reply {
	fewest := 0
	if spec.Mode == modeSystem {
		fewest = 1
	}
	switch {
	case spec.spot() && spec.Mode == modeSystem:
		return invalid("scaleSetPriority", "A system pool cannot be a spot pool.")
	case ptr.Deref(spec.EnableAutoScaling, false) && (spec.MinCount == nil || spec.MaxCount == nil):
		return invalid("enableAutoScaling", "enableAutoScaling needs minCount and maxCount.")
	}
	kubelet := ptr.Deref(spec.KubeletConfig, kubeletConfig{})
	return cmp.Or(
		checkRange("count", spec.Count, fewest, maxPoolNodes),
		checkRange("maxPods", &spec.MaxPods, 10, 250),
		checkRange("osDiskSizeGB", &spec.OSDiskSizeGB, 30, 2048),
		checkRange("kubeletConfig.imageGcHighThreshold", kubelet.ImageGCHighThreshold, 0, 100),
		checkRange("kubeletConfig.imageGcLowThreshold", kubelet.ImageGCLowThreshold, 0, ptr.Deref(kubelet.ImageGCHighThreshold, 85)),
		checkRange("kubeletConfig.containerLogMaxFiles", kubelet.ContainerLogMaxFiles, 2, math.MaxInt32),
		checkRange("upgradeSettings.drainTimeoutInMinutes", spec.UpgradeSettings.DrainTimeoutInMinutes, 1, 1440),
		checkRange("upgradeSettings.nodeSoakDurationInMinutes", spec.UpgradeSettings.NodeSoakDurationInMinutes, 0, 30),
		checkForm("upgradeSettings.maxSurge", spec.UpgradeSettings.MaxSurge, nodeAmount, "a count or a percentage"),
		checkForm("upgradeSettings.maxUnavailable", spec.UpgradeSettings.MaxUnavailable, nodeAmount, "a count or a percentage"),
		checkForm("vnetSubnetID", spec.VnetSubnetID, subnetID, "the resource ID of a subnet"),
		checkForm("podSubnetID", spec.PodSubnetID, subnetID, "the resource ID of a subnet"),
		checkForm("capacityReservationGroupID", spec.CapacityReservationGroupID, reservationID, "the resource ID of a capacity reservation group"),
		checkLabels(spec), checkTags(spec.Tags),
		checkTaints("nodeTaints", spec.NodeTaints, spec.Mode), checkTaints("nodeInitializationTaints", spec.initializationTaints, spec.Mode),
	)
}

func checkRange(field string, value *int, lowest, highest int) *reply {
	if value != nil && (*value < lowest || *value > highest) {
		return invalid(field, "%s is %d, and must be from %d to %d.", field, *value, lowest, highest)
	}
	return nil
}

func checkForm(field, value string, form *regexp.Regexp, want string) *reply {
	if value != "" && !form.MatchString(value) {
		return invalid(field, "%s is %q, and must be %s.", field, value, want)
	}
	return nil
}

func (s *Sim) findSize(name string) (*catalog.Size, *reply) {
	size := s.sizes[strings.ToLower(name)]
	switch {
	case name == "":
		return nil, invalid("vmSize", "vmSize is required.")
	case size == nil, s.faults.dropped[size.Name], size.GPUs.Unsupported:
		return nil, aksError(http.StatusBadRequest, "VMSizeNotSupported",
			"Virtual Machine size: '%s' is not supported for subscription %s in location '%s'.", name, SubscriptionID, s.Region())
	case size.Restricted:
		return nil, aksError(http.StatusBadRequest, "BadRequest",
			"The VM size of %s is not allowed in your subscription in location '%s'.", name, s.Region())
	case size.CPUs < 2 || size.MemoryMiB < 2048:
		return nil, refuse("VMSizeNotSupported", "vmSize", "The VM size %s is too small: a node needs 2 vCPUs and 2 GB of memory.", name)
	}
	return size, nil
}

func (s *Sim) checkZones(spec *poolProperties, size *catalog.Size) *reply {
	for _, zone := range spec.AvailabilityZones {
		if !slices.Contains(size.Zones, zone) {
			return refuse("AvailabilityZoneNotSupported", "availabilityZones",
				"The zone '%s' is not supported for %s. The supported zones for location '%s' are '%s'.",
				zone, size.Name, s.Region(), strings.Join(size.Zones, ","))
		}
	}
	return nil
}

// checkSpot validates the spot settings. It must run before setDefaults, which drops them from a regular pool.
func checkSpot(spec *poolProperties, size *catalog.Size) *reply {
	price := ptr.Deref(spec.SpotMaxPrice, -1)
	switch {
	case spec.spot() && !size.Spot:
		return aksError(http.StatusBadRequest, "SkuNotAvailable", "The VM size %s is not available as spot.", size.Name)
	case price == -1:
		return nil
	case !spec.spot():
		return invalid("spotMaxPrice", "spotMaxPrice needs the scaleSetPriority Spot.")
	case price <= 0 || math.Round(price*1e5)/1e5 != price:
		return invalid("spotMaxPrice", "spotMaxPrice is %v, and must be -1 or positive, with at most 5 decimals.", price)
	}
	return nil
}

// checkHardware refuses settings that the VM size does not support.
func checkHardware(spec *poolProperties, size *catalog.Size) *reply {
	gpu := effectiveGPUProfile(spec.GPUProfile)
	room := min(size.EphemeralGiB, maxEphemeralDiskGiB)
	switch {
	case spec.OSDiskType == diskEphemeral && room == 0:
		return refuse("VMSizeDoesNotSupportEphemeralOS", "osDiskType", "The VM size %s does not support an ephemeral OS disk.", size.Name)
	case spec.OSDiskType == diskEphemeral && spec.OSDiskSizeGB > room:
		return refuse("VMCannotFitEphemeralOSDisk", "osDiskSizeGB",
			"The VM size %s has room for an ephemeral OS disk of %d GiB, not %d GiB.", size.Name, room, spec.OSDiskSizeGB)
	case spec.KubeletDiskType == diskTemporary && size.TempDiskGiB == 0:
		return invalid("kubeletDiskType", "The VM size %s has no temporary disk.", size.Name)
	case ptr.Deref(spec.EnableEncryptionAtHost, false) && !size.EncryptionAtHost:
		return refuse("VMSizeDoesNotSupportEncryptionAtHost", "enableEncryptionAtHost", "The VM size %s does not support encryption at host.", size.Name)
	case spec.trustedLaunch() && !size.TrustedLaunch:
		return invalid("securityProfile", "The VM size %s does not support Trusted Launch.", size.Name)
	case spec.GPUInstanceProfile != "" && !size.GPUs.MIG:
		return invalid("gpuInstanceProfile", "The VM size %s does not support multi-instance GPU.", size.Name)
	case size.GPUs.Vendor == catalog.AMD && gpu.Driver != driverNone:
		return invalid("gpuProfile.driver", "AKS has no driver for the AMD GPUs of %s: gpuProfile.driver must be None.", size.Name)
	case gpu.NVIDIA.ManagementMode == "Managed" && (size.GPUs.Vendor != catalog.NVIDIA || gpu.Driver == driverNone):
		return invalid("gpuProfile.nvidia.managementMode", "The mode Managed needs an NVIDIA size and the driver Install.")
	}
	return nil
}

// notOnAzureLinux matches the NVIDIA sizes that Azure Linux has no driver for: M60, GB200, GB300 and RTX PRO 6000.
var notOnAzureLinux = regexp.MustCompile(`(?i)^Standard_NV\d+(s_v[23]|_Promo)?$|_(GB200|GB300|RTXPRO6000BSE)_`)

// checkCombination refuses settings that AKS supports one by one but not together. The real error codes are
// unknown. The messages do not name the size, because the only recorded one does not.
func checkCombination(spec *poolProperties, size *catalog.Size, kubernetes *version.Version) *reply {
	family, system := imageFamilies[spec.OSSKU].family, effectiveOS(spec, kubernetes)
	fips := ptr.Deref(spec.EnableFIPS, false)
	installsDriver := size.GPUs.Vendor == catalog.NVIDIA && effectiveGPUProfile(spec.GPUProfile).Driver != driverNone
	switch {
	case spec.SecurityProfile.EnableSecureBoot && installsDriver && family == ubuntu:
		return invalid("securityProfile", "Secure Boot is not supported with the GPU driver that AKS installs on Ubuntu.")
	case fips && spec.trustedLaunch() && system != ubuntu2204:
		return invalid("enableFIPS", "FIPS is supported with Trusted Launch on Ubuntu 22.04 only.")
	case fips && system == ubuntu2404:
		return invalid("enableFIPS", "FIPS is not supported with the OS SKU Ubuntu2404.")
	case spec.OSSKU == ubuntu2404 && (kubernetes.Minor() < 32 || kubernetes.Minor() > 38):
		return invalid("osSKU", "The OS SKU Ubuntu2404 is supported in Kubernetes 1.32 to 1.38.")
	case family == azureLinux && (size.GPUs.Vendor == catalog.AMD || notOnAzureLinux.MatchString(size.Name)):
		return invalid("osSKU", "The OS SKU %s does not support this GPU.", spec.OSSKU)
	}
	return nil
}

// checkPodRoom refuses a scale set with room for fewer than 30 pods. Machines are exempt, since the rule is not known to apply to them.
func checkPodRoom(spec *poolProperties) *reply {
	const fewestPods = 30
	if count := ptr.Deref(spec.Count, 1); count > 0 && spec.MaxPods > 0 && count*spec.MaxPods < fewestPods {
		return invalid("maxPods", "maxPods times the node count is %d, and must be at least %d.", count*spec.MaxPods, fewestPods)
	}
	return nil
}

// checkPolicy emulates Azure Policy. Its refusals come from ARM, so they have ARM's format rather than AKS's.
func (s *Sim) checkPolicy(name string, spec *poolProperties) *reply {
	if refusal := s.checkTagPolicy(name, spec.Tags); refusal != nil {
		return refusal
	}
	if s.faults.requireEncryption && !ptr.Deref(spec.EnableEncryptionAtHost, false) {
		return denyByPolicy(name, "agent pools must have encryption at host")
	}
	return nil
}

func (s *Sim) checkTagPolicy(name string, tags map[string]string) *reply {
	for _, key := range s.faults.deniedTags {
		if _, found := lookupTag(tags, key); found {
			return denyByPolicy(name, "the tag '"+key+"' is not allowed")
		}
	}
	return nil
}

func denyByPolicy(name, rule string) *reply {
	return armError(http.StatusForbidden, "RequestDisallowedByPolicy", "Resource '%s' was disallowed by policy: %s.", name, rule)
}
