// Package akslabels names the node labels that AKS sets itself, and says how much Joiner knows about each
// before the node exists. It imports no SDK, so any package may ask it.
package akslabels

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// Domain is the prefix of AKS's labels and taints.
const Domain = "kubernetes.azure.com"

// Labels whose values follow from the cluster, the NodeClass and the offering.
const (
	Cluster          = Domain + "/cluster"
	Mode             = Domain + "/mode"
	Role             = Domain + "/role"
	PoolType         = Domain + "/nodepool-type"
	Priority         = Domain + "/priority"
	ScaleSetPriority = Domain + "/scalesetpriority"
	KubeletIdentity  = Domain + "/kubelet-identity-client-id"
	KubeletServingCA = Domain + "/kubelet-serving-ca"
	LocalDNS         = Domain + "/localdns-state"

	OSSKU          = Domain + "/os-sku"
	OSSKURequested = Domain + "/os-sku-requested"
	OSSKUEffective = Domain + "/os-sku-effective"
	FIPS           = Domain + "/fips_enabled"

	CPUs           = Domain + "/sku-cpu"
	Memory         = Domain + "/sku-memory"
	Accelerator    = Domain + "/accelerator"
	StorageProfile = Domain + "/storageprofile"
	StorageTier    = Domain + "/storagetier"

	Dataplane      = Domain + "/ebpf-dataplane"
	NetworkPolicy  = Domain + "/network-policy"
	Overlay        = Domain + "/azure-cni-overlay"
	StatelessCNI   = Domain + "/network-stateless-cni"
	PodNetworkType = Domain + "/podnetwork-type"

	NetworkName         = Domain + "/network-name"
	NetworkSubnet       = Domain + "/network-subnet"
	NetworkGroup        = Domain + "/network-resourcegroup"
	NetworkSubscription = Domain + "/network-subscription"

	PodNetworkName         = Domain + "/podnetwork-name"
	PodNetworkSubnet       = Domain + "/podnetwork-subnet"
	PodNetworkGroup        = Domain + "/podnetwork-resourcegroup"
	PodNetworkSubscription = Domain + "/podnetwork-subscription"
)

// Labels that every node has, with a value that is known only once it exists.
const (
	AgentPool  = Domain + "/agentpool"
	Image      = Domain + "/node-image-version"
	Properties = Domain + "/consolidated-additional-properties"
)

var (
	predicted = []string{
		Cluster, Mode, Role, PoolType, Priority, ScaleSetPriority, KubeletIdentity, KubeletServingCA, LocalDNS,
		OSSKU, OSSKURequested, OSSKUEffective, FIPS, CPUs, Memory, Accelerator, StorageProfile, StorageTier,
		Dataplane, NetworkPolicy, Overlay, StatelessCNI, PodNetworkType,
		NetworkName, NetworkSubnet, NetworkGroup, NetworkSubscription,
		PodNetworkName, PodNetworkSubnet, PodNetworkGroup, PodNetworkSubscription,
	}
	present = []string{AgentPool, Image, Properties}
	// absent holds the labels of features that Joiner never asks for.
	absent = []string{Domain + "/kata-vm-isolation", Domain + "/kata-mshv-vm-isolation", Domain + "/artifactstreaming-enabled"}

	// unprefixed maps the keys that AKS also sets without its domain to their usual spelling.
	unprefixed = map[string]string{"agentpool": AgentPool, "accelerator": Accelerator, "storageprofile": StorageProfile, "storagetier": StorageTier}

	// poolName matches the agent pools that hold the nodes of NodePools, in either mode.
	poolName = regexp.MustCompile(`^(j[a-z2-7]{11}|joiner[0-4])$`)
)

// PredictedKeys returns the keys in AKS's domain that are of the kind Predicted.
func PredictedKeys() []string { return slices.Clone(predicted) }

// Unprefixed maps the Predicted keys that have no domain to the keys in AKS's domain that have the same value.
func Unprefixed() map[string]string { return lo.OmitByValues(unprefixed, present) }

// Kind says what Joiner knows about a label of a node that it has yet to launch.
type Kind int

const (
	// NotAKS is a label that AKS leaves to its users.
	NotAKS Kind = iota
	// Predicted is a label that each size or offering gives a value, or goes without.
	Predicted
	// Present is a label that every node has, with a value that cannot be known in advance.
	Present
	// Absent is a label that none of Joiner's nodes has.
	Absent
	// Unknown is any other label in AKS's domain. A node may or may not have it.
	Unknown
)

// KindOf returns the kind of a label key.
func KindOf(key string) Kind {
	key = prefixed(key)
	domain, _, hasDomain := strings.Cut(key, "/")
	switch {
	case !hasDomain || domain != Domain && !strings.HasSuffix(domain, "."+Domain):
		return NotAKS
	case slices.Contains(predicted, key):
		return Predicted
	case slices.Contains(present, key):
		return Present
	case slices.Contains(absent, key):
		return Absent
	default:
		return Unknown
	}
}

func prefixed(key string) string {
	if full, ok := unprefixed[key]; ok {
		return full
	}
	return key
}

// MayHave reports whether a node that Joiner launches for a NodePool could ever have the label with this value.
func MayHave(key, value string) bool {
	if prefixed(key) == AgentPool {
		return poolName.MatchString(value)
	}
	return KindOf(key) != Absent
}

// AlwaysMeets reports whether every node that Joiner launches for a NodePool meets a requirement
// on a label that is Present or Absent. It is false for the other kinds.
func AlwaysMeets(key string, operator corev1.NodeSelectorOperator, values []string) bool {
	switch kind := KindOf(key); {
	case kind != Present && kind != Absent:
		return false
	case operator == corev1.NodeSelectorOpNotIn:
		return !slices.ContainsFunc(values, func(value string) bool { return MayHave(key, value) })
	case kind == Present:
		return operator == corev1.NodeSelectorOpExists
	default:
		return operator == corev1.NodeSelectorOpDoesNotExist
	}
}
