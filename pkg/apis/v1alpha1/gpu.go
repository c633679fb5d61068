package v1alpha1

// Labels that say how a node offers its GPUs. They work in requirements and node selectors.
const (
	// LabelGPUPlugin says what hands the GPUs to pods, so that each plug-in can select its own nodes.
	LabelGPUPlugin = Group + "/gpu-plugin"
	// LabelGPUDevices is the number of devices for pods: GPUs, MIG instances or time slices.
	LabelGPUDevices = Group + "/gpu-devices"
)

// The values of LabelGPUPlugin.
const (
	// GPUPluginExternal is a device plug-in that the user runs, on top of the platform's driver.
	GPUPluginExternal = "external"
	// GPUPluginManaged is the platform's own device plug-in.
	GPUPluginManaged = "managed"
	// GPUPluginOperator is the vendor's operator, which also brings the driver.
	GPUPluginOperator = "operator"
	// GPUPluginDRA is a driver for Dynamic Resource Allocation.
	GPUPluginDRA = "dra"
)

// GPU says who installs the software of NVIDIA GPUs, and how pods get them. AKS installs none for AMD's.
// +kubebuilder:validation:XValidation:rule="!(has(self.driver) && self.driver == 'None' && has(self.devicePlugin) && self.devicePlugin == 'Managed')",message="devicePlugin Managed needs driver Install"
// +kubebuilder:validation:XValidation:rule="!(has(self.dra) && self.dra && has(self.devicePlugin) && self.devicePlugin == 'Managed')",message="dra and devicePlugin Managed would each hand out the same GPUs; remove one"
// +kubebuilder:validation:XValidation:rule="!(has(self.sharing) && has(self.sharing.timeSlices) && has(self.devicePlugin) && self.devicePlugin == 'Managed')",message="sharing.timeSlices needs devicePlugin External, because AKS's plug-in takes no configuration"
// +kubebuilder:validation:XValidation:rule="!(has(self.sharing) && has(self.sharing.timeSlices) && has(self.dra) && self.dra)",message="sharing.timeSlices is for the device plug-in; with dra, let the pods share one ResourceClaim"
type GPU struct {
	// Driver is Install (the default) for AKS's driver, or None where the GPU Operator brings one.
	// +kubebuilder:validation:Enum=Install;None
	// +optional
	Driver string `json:"driver,omitempty"`

	// DevicePlugin is Managed for AKS's plug-in, or External (the default) for the chart's or your own.
	// +kubebuilder:validation:Enum=Managed;External
	// +optional
	DevicePlugin string `json:"devicePlugin,omitempty"`

	// DRA offers the GPUs to ResourceClaims, in place of nvidia.com/gpu. You run NVIDIA's DRA driver.
	// +optional
	DRA bool `json:"dra,omitempty"`

	// Sharing lets several pods use one GPU. GPU sizes that cannot do it are left out.
	// +optional
	Sharing *GPUSharing `json:"sharing,omitempty"`

	// AllowGRIDSizes keeps the sizes that need a GRID driver, which driver None leaves out.
	// A change replaces no node.
	// +optional
	AllowGRIDSizes bool `json:"allowGRIDSizes,omitempty"`

	// Sizes supplies or corrects the facts of single sizes. A change applies to new nodes, and replaces none.
	// +kubebuilder:validation:MaxItems=100
	// +listType=map
	// +listMapKey=name
	// +optional
	Sizes []GPUSize `json:"sizes,omitempty"`
}

// GPUSharing is one way to divide each GPU.
// +kubebuilder:validation:XValidation:rule="!(has(self.timeSlices) && has(self.migProfile))",message="set timeSlices or migProfile, not both"
type GPUSharing struct {
	// TimeSlices is how many pods take turns on one GPU. They share its memory, without isolation.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=64
	// +optional
	TimeSlices *int32 `json:"timeSlices,omitempty"`

	// MIGProfile cuts each GPU into isolated instances: 7 of MIG1g, 3 of MIG2g, 2 of MIG3g, or 1 of MIG4g or MIG7g.
	// +kubebuilder:validation:Enum=MIG1g;MIG2g;MIG3g;MIG4g;MIG7g
	// +optional
	MIGProfile string `json:"migProfile,omitempty"`
}

// GPUSize holds facts about the GPUs of one size. Each that is left out stays as Joiner has it.
type GPUSize struct {
	// Name is the size's, such as Standard_NC40ads_H100_v5.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z]+_[A-Za-z0-9_-]+$`
	Name string `json:"name"`

	// Count is the number of GPUs. Zero says that the size has none.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16
	// +optional
	Count *int32 `json:"count,omitempty"`

	// +kubebuilder:validation:Enum=nvidia;amd
	// +optional
	Manufacturer string `json:"manufacturer,omitempty"`

	// Model is the value of the label joiner.dev/instance-gpu-name, such as h100.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	// +optional
	Model string `json:"model,omitempty"`

	// MemoryMiB is the nominal memory of one GPU.
	// +kubebuilder:validation:Minimum=1024
	// +kubebuilder:validation:Maximum=4194304
	// +optional
	MemoryMiB *int32 `json:"memoryMiB,omitempty"`

	// Fractional says that the GPU is only part of a card.
	// +optional
	Fractional *bool `json:"fractional,omitempty"`

	// MIG says that the size takes the profiles of sharing.migProfile.
	// +optional
	MIG *bool `json:"mig,omitempty"`

	// GRID says that the size needs a GRID driver.
	// +optional
	GRID *bool `json:"grid,omitempty"`

	// ProductName is the DRA attribute of that name, such as "NVIDIA H100 NVL".
	// +kubebuilder:validation:MaxLength=64
	// +optional
	ProductName string `json:"productName,omitempty"`

	// Architecture is the DRA attribute of that name, such as Hopper.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Architecture string `json:"architecture,omitempty"`

	// CUDAComputeCapability is the DRA attribute of that name, such as "9.0.0".
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]?[.][0-9][.]0$`
	// +optional
	CUDAComputeCapability string `json:"cudaComputeCapability,omitempty"`
}
