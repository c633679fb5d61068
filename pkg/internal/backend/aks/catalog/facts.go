// Package catalog predicts the node that AKS makes of a VM size and an AzureNodeClass: its resources, labels and offerings.
// It also has built-in sizes and list prices. It calls nothing, so that the plug-in can plan with it and link no Azure SDK.
// It may import backend and pkg/apis.
package catalog

import (
	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Cluster is what Joiner needs to know about the managed cluster.
type Cluster struct {
	// Stopped means that AKS has stopped all of the cluster's VMs.
	Stopped bool

	Region       string
	NodeGroup    string
	Subscription string
	Version      string
	// DeletionFreeze, if set, says what AKS is doing that makes nodes look broken or missing.
	DeletionFreeze string

	Overlay, Kubenet, AzureCNI, Cilium bool
	NetworkPolicy                      string
	// KubeletIdentity is a client ID. It is empty on a cluster with a service principal.
	KubeletIdentity string
	// PodIPModes has the allocation mode of each pod subnet that a pool uses, by its lower-case ID.
	PodIPModes map[string]string
	// UpgradeChannel, if set, names the setting by which AKS reimages nodes on its own.
	UpgradeChannel string

	// SystemPools is sorted by name, so that the order of Azure's reply does not matter.
	SystemPools []v1alpha1.InheritedSettings
	// These fields are the defaults that a NodeClass inherits. They come from the first system pool, unless WithDefaults has replaced them.
	Subnet, podSubnet, podIPMode string
	security                     Security
}

// Security holds a node's security settings.
type Security struct {
	EncryptionAtHost, FIPS, SecureBoot, VTPM bool
}

// WithDefaults returns a copy of the cluster whose defaults are a class's inherited settings. With a nil s, the copy is unchanged.
func (c Cluster) WithDefaults(s *v1alpha1.InheritedSettings) Cluster {
	if s != nil {
		c.Subnet, c.podSubnet, c.podIPMode = s.SubnetID, s.PodSubnetID, s.PodIPAllocationMode
		c.security = Security{EncryptionAtHost: s.EncryptionAtHost, FIPS: s.FIPS, SecureBoot: s.SecureBoot, VTPM: s.VTPM}
	}
	return c
}

// UnusableConfidential is the SKU.Unusable of a confidential VM.
const UnusableConfidential = "is a confidential VM, which needs an image that Joiner does not offer"

// SKU is a VM size as the Resource SKUs API describes it, with its GPUs corrected.
type SKU struct {
	Name string
	// Quota is the key of the family's quota.
	Quota string
	Arch  string
	// CPUs is less than BilledCPUs on constrained sizes.
	CPUs, BilledCPUs int64
	MemoryMiB        int64
	GPU              backend.GPU
	// Zones lists the zones in which the subscription may use the size, spelled as in Azure's APIs: "1".
	Zones []string

	DataDisks    int
	EphemeralGiB int32

	Spot, EncryptionAtHost, TrustedLaunch, Gen1Only, PremiumIO bool
	// builtin means that the size comes from Joiner's own table, which knows nothing of its disks.
	builtin bool
	// Unusable, if set, says why no NodeClass can use the size.
	Unusable string
}

// PriceList holds US dollars an hour by lower-case size. Its JSON form is stored.
type PriceList struct {
	OnDemand map[string]float64 `json:"onDemand"`
	Spot     map[string]float64 `json:"spot"`
}
