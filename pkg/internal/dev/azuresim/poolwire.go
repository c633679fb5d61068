package azuresim

import "encoding/json"

// Values of a pool's fields that the emulator acts on.
const (
	modeSystem      = "System"
	modeUser        = "User"
	modeMachines    = "Machines"
	prioritySpot    = "Spot"
	diskEphemeral   = "Ephemeral"
	diskManaged     = "Managed"
	diskTemporary   = "Temporary"
	driverNone      = "None"
	scaleSets       = "VirtualMachineScaleSets"
	virtualMachines = "VirtualMachines"

	stateCreating  = "Creating"
	stateUpdating  = "Updating"
	stateScaling   = "Scaling"
	stateUpgrading = "Upgrading"
	stateDeleting  = "Deleting"
	stateSucceeded = "Succeeded"
	stateFailed    = "Failed"
	stateCanceled  = "Canceled"

	capacitySpot     = "spot"
	capacityOnDemand = "on-demand"
)

// resource is ARM's envelope.
type resource[T any] struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	Type       string `json:"type,omitempty"`
	Location   string `json:"location,omitempty"`
	Properties T      `json:"properties"`
}

// poolProperties has the fields of the GA API and no others. Requests are decoded strictly, so fields of the preview API are refused.
type poolProperties struct {
	Count                      *int              `json:"count,omitempty"`
	VMSize                     string            `json:"vmSize,omitempty"`
	Mode                       string            `json:"mode,omitempty"`
	Type                       string            `json:"type,omitempty"`
	AvailabilityZones          []string          `json:"availabilityZones,omitempty"`
	ScaleSetPriority           string            `json:"scaleSetPriority,omitempty"`
	ScaleSetEvictionPolicy     string            `json:"scaleSetEvictionPolicy,omitempty"`
	SpotMaxPrice               *float64          `json:"spotMaxPrice,omitempty"`
	OSType                     string            `json:"osType,omitempty"`
	OSSKU                      string            `json:"osSKU,omitempty"`
	OSDiskType                 string            `json:"osDiskType,omitempty"`
	OSDiskSizeGB               int               `json:"osDiskSizeGB,omitempty"`
	KubeletDiskType            string            `json:"kubeletDiskType,omitempty"`
	MaxPods                    int               `json:"maxPods,omitempty"`
	KubeletConfig              *kubeletConfig    `json:"kubeletConfig,omitempty"`
	GPUProfile                 *gpuProfile       `json:"gpuProfile,omitempty"`
	GPUInstanceProfile         string            `json:"gpuInstanceProfile,omitempty"`
	NodeLabels                 map[string]string `json:"nodeLabels,omitempty"`
	NodeTaints                 []string          `json:"nodeTaints,omitempty"`
	Tags                       map[string]string `json:"tags,omitempty"`
	VnetSubnetID               string            `json:"vnetSubnetID,omitempty"`
	PodSubnetID                string            `json:"podSubnetID,omitempty"`
	PodIPAllocationMode        string            `json:"podIPAllocationMode,omitempty"`
	CapacityReservationGroupID string            `json:"capacityReservationGroupID,omitempty"`
	OrchestratorVersion        string            `json:"orchestratorVersion,omitempty"`
	NodeImageVersion           string            `json:"nodeImageVersion,omitempty"`
	UpgradeSettings            *upgradeSettings  `json:"upgradeSettings,omitempty"`
	EnableEncryptionAtHost     *bool             `json:"enableEncryptionAtHost,omitempty"`
	EnableFIPS                 *bool             `json:"enableFIPS,omitempty"`
	SecurityProfile            *securityProfile  `json:"securityProfile,omitempty"`
	EnableAutoScaling          *bool             `json:"enableAutoScaling,omitempty"`
	EnableNodePublicIP         *bool             `json:"enableNodePublicIP,omitempty"`
	ScaleDownMode              string            `json:"scaleDownMode,omitempty"`
	readOnly
	echoed

	// initializationTaints can be set only on a machine, so they have no JSON name here.
	initializationTaints []string
}

// readOnly fields are ignored in a request.
type readOnly struct {
	ProvisioningState          string          `json:"provisioningState,omitempty"`
	PowerState                 *powerState     `json:"powerState,omitempty"`
	CurrentOrchestratorVersion string          `json:"currentOrchestratorVersion,omitempty"`
	ETag                       string          `json:"eTag,omitempty"`
	Status                     json.RawMessage `json:"status,omitempty"`
	VirtualMachineNodesStatus  json.RawMessage `json:"virtualMachineNodesStatus,omitempty"`
}

// echoed fields are stored when the pool is created, and returned in replies. They affect nothing but a few node labels.
type echoed struct {
	ArtifactStreamingProfile  json.RawMessage `json:"artifactStreamingProfile,omitempty"`
	CreationData              json.RawMessage `json:"creationData,omitempty"`
	EnableUltraSSD            *bool           `json:"enableUltraSSD,omitempty"`
	GatewayProfile            json.RawMessage `json:"gatewayProfile,omitempty"`
	HostGroupID               string          `json:"hostGroupID,omitempty"`
	LinuxOSConfig             json.RawMessage `json:"linuxOSConfig,omitempty"`
	LocalDNSProfile           json.RawMessage `json:"localDNSProfile,omitempty"`
	MaxCount                  *int            `json:"maxCount,omitempty"`
	MessageOfTheDay           string          `json:"messageOfTheDay,omitempty"`
	MinCount                  *int            `json:"minCount,omitempty"`
	NetworkProfile            json.RawMessage `json:"networkProfile,omitempty"`
	NodePublicIPPrefixID      string          `json:"nodePublicIPPrefixID,omitempty"`
	ProximityPlacementGroupID string          `json:"proximityPlacementGroupID,omitempty"`
	VirtualMachinesProfile    json.RawMessage `json:"virtualMachinesProfile,omitempty"`
	WindowsProfile            json.RawMessage `json:"windowsProfile,omitempty"`
	WorkloadRuntime           string          `json:"workloadRuntime,omitempty"`
}

type powerState struct {
	Code string `json:"code"`
}

type kubeletConfig struct {
	CPUManagerPolicy      string   `json:"cpuManagerPolicy,omitempty"`
	CPUCFSQuota           *bool    `json:"cpuCfsQuota,omitempty"`
	CPUCFSQuotaPeriod     string   `json:"cpuCfsQuotaPeriod,omitempty"`
	ImageGCHighThreshold  *int     `json:"imageGcHighThreshold,omitempty"`
	ImageGCLowThreshold   *int     `json:"imageGcLowThreshold,omitempty"`
	TopologyManagerPolicy string   `json:"topologyManagerPolicy,omitempty"`
	AllowedUnsafeSysctls  []string `json:"allowedUnsafeSysctls,omitempty"`
	FailSwapOn            *bool    `json:"failSwapOn,omitempty"`
	ContainerLogMaxSizeMB *int     `json:"containerLogMaxSizeMB,omitempty"`
	ContainerLogMaxFiles  *int     `json:"containerLogMaxFiles,omitempty"`
	PodMaxPids            *int     `json:"podMaxPids,omitempty"`
}

type gpuProfile struct {
	Driver string        `json:"driver,omitempty"`
	NVIDIA nvidiaProfile `json:"nvidia,omitzero"`
}

type nvidiaProfile struct {
	ManagementMode string `json:"managementMode,omitempty"`
}

type upgradeSettings struct {
	MaxSurge                  string `json:"maxSurge,omitempty"`
	MaxUnavailable            string `json:"maxUnavailable,omitempty"`
	DrainTimeoutInMinutes     *int   `json:"drainTimeoutInMinutes,omitempty"`
	NodeSoakDurationInMinutes *int   `json:"nodeSoakDurationInMinutes,omitempty"`
	UndrainableNodeBehavior   string `json:"undrainableNodeBehavior,omitempty"`
}

type securityProfile struct {
	SSHAccess        string `json:"sshAccess,omitempty"`
	EnableVTPM       bool   `json:"enableVTPM"`
	EnableSecureBoot bool   `json:"enableSecureBoot"`
}

func (p *poolProperties) spot() bool { return p.ScaleSetPriority == prioritySpot }

func (p *poolProperties) capacityType() string {
	if p.spot() {
		return capacitySpot
	}
	return capacityOnDemand
}

func (p *poolProperties) trustedLaunch() bool {
	return p.SecurityProfile != nil && (p.SecurityProfile.EnableVTPM || p.SecurityProfile.EnableSecureBoot)
}
