package aks

import (
	"cmp"
	"strconv"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/akslabels"
)

// In this file an empty value stands both for a label that the node will lack and for one that is not
// certain. Either way no machine is bought for a pod that requires it. A key that is left out would match any value.

// The values of the labels about the OS disk.
const (
	storageManaged   = "managed"
	storageEphemeral = "ephemeral"
	tierPremium      = "Premium_LRS"
	tierStandard     = "Standard_LRS"
)

// tagNoServingCA turns off the certificates that the cluster's CA signs for kubelets.
const tagNoServingCA = "aks-disable-kubelet-serving-certificate-rotation"

var (
	onDemandLabels = map[string]string{akslabels.ScaleSetPriority: "", akslabels.Priority: "regular"}
	spotLabels     = map[string]string{akslabels.ScaleSetPriority: "spot", akslabels.Priority: "spot"}
	spotTaints     = []corev1.Taint{{Key: akslabels.ScaleSetPriority, Value: "spot", Effect: corev1.TaintEffectNoSchedule}}
)

// sizeLabels predicts the labels that AKS puts on a node of the size, whatever its offering.
func (p profile) sizeLabels(s sku) map[string]string {
	storage, tier := p.storage(s)
	labels := lo.Assign(p.clusterLabels(), map[string]string{
		corev1.LabelTopologyRegion: p.cluster.region,
		akslabels.Mode:             "user",
		akslabels.Role:             "agent",
		akslabels.OSSKU:            p.distribution(),
		akslabels.OSSKURequested:   cmp.Or(p.osSKU(), ubuntu),
		akslabels.FIPS:             when(p.security.fips, "true"),
		// It is not known which of its two counts a constrained size shows.
		akslabels.CPUs:           when(s.cpus == s.billedCPUs, strconv.FormatInt(s.cpus, 10)),
		akslabels.Memory:         strconv.FormatInt(s.memoryMiB, 10),
		akslabels.Accelerator:    when(s.gpu.Manufacturer == backend.NVIDIA, backend.NVIDIA),
		akslabels.StorageProfile: storage,
		akslabels.StorageTier:    tier,
	})
	for short, key := range akslabels.Unprefixed() {
		labels[short] = labels[key]
	}
	return labels
}

// clusterLabels are those that depend on the cluster, or on how Joiner is set up in it.
func (p profile) clusterLabels() map[string]string {
	c := p.cluster
	// Nodes name their subnet only where AKS's own network agent needs to know it.
	nodes, pods := parseSubnet(when(c.overlay || p.podSubnet != "", p.subnet)), parseSubnet(p.podSubnet)
	if c.overlay && p.subnet == "" {
		// The name of a network that AKS made ends in a number that Joiner cannot read.
		nodes = subnetLabels{subscription: c.subscription, name: managedSubnet}
	}
	_, noServingCA := lo.FindKeyBy(p.Tags, func(key string, _ v1alpha1.TagValue) bool { return strings.EqualFold(key, tagNoServingCA) })
	return map[string]string{
		akslabels.Cluster:          clusterLabel(c.nodeGroup),
		akslabels.PoolType:         string(lo.Ternary(p.mode == ModeMachines, acs.AgentPoolTypeVirtualMachines, acs.AgentPoolTypeVirtualMachineScaleSets)),
		akslabels.OSSKUEffective:   p.effectiveOS(),
		akslabels.KubeletIdentity:  labelValue(c.kubeletIdentity),
		akslabels.KubeletServingCA: when(!noServingCA, "cluster"),
		// From 1.36 on, AKS may turn it on unasked.
		akslabels.LocalDNS: when(older(c.version, "1.36"), "disabled"),

		akslabels.Dataplane: when(c.cilium, "cilium"),
		// Without an engine, some nodes have the value "none" and others no label.
		akslabels.NetworkPolicy:  when(c.networkPolicy != string(acs.NetworkPolicyNone), c.networkPolicy),
		akslabels.Overlay:        when(c.overlay, "true"),
		akslabels.PodNetworkType: when(c.overlay, "overlay"),
		akslabels.StatelessCNI:   when(c.overlay, strconv.FormatBool(!older(c.version, "1.34"))),

		akslabels.NetworkName:         nodes.network,
		akslabels.NetworkSubnet:       nodes.name,
		akslabels.NetworkGroup:        nodes.group,
		akslabels.NetworkSubscription: nodes.subscription,

		akslabels.PodNetworkName:         pods.network,
		akslabels.PodNetworkSubnet:       pods.name,
		akslabels.PodNetworkGroup:        pods.group,
		akslabels.PodNetworkSubscription: pods.subscription,
	}
}

// storage predicts the kind of the OS disk and its tier. Reports differ on the tier of an ephemeral disk.
func (p profile) storage(s sku) (kind, tier string) {
	switch {
	case p.diskType() == diskEphemeral, p.diskType() == "" && min(s.ephemeralGiB, maxEphemeralGiB) >= p.diskGiB(s):
		return storageEphemeral, ""
	case s.builtin:
		return when(p.diskType() != "", storageManaged), ""
	default:
		return storageManaged, lo.Ternary(s.premiumIO, tierPremium, tierStandard)
	}
}

// clusterLabel turns the name of the node resource group into a label value, as AKS does.
func clusterLabel(group string) string {
	const limit = validation.LabelValueMaxLength
	value := strings.NewReplacer("(", "-", ")", "-").Replace(group)
	value = value[:min(len(value), limit)]
	if strings.TrimRight(value, "-_.") != value {
		value = value[:min(len(value), limit-1)] + "z"
	}
	return labelValue(value)
}

// managedSubnet is the name of the nodes' subnet in a virtual network that AKS made.
const managedSubnet = "aks-subnet"

// subnetLabels are the parts of a subnet's resource ID, as label values.
type subnetLabels struct{ subscription, group, network, name string }

func parseSubnet(id string) subnetLabels {
	// The form is /subscriptions/S/resourceGroups/G/providers/Microsoft.Network/virtualNetworks/V/subnets/N.
	parts := strings.Split(id, "/")
	if len(parts) != 11 {
		return subnetLabels{}
	}
	return subnetLabels{labelValue(parts[2]), labelValue(parts[4]), labelValue(parts[8]), labelValue(parts[10])}
}

// labelValue returns the text if a label can hold it.
func labelValue(text string) string { return when(len(validation.IsValidLabelValue(text)) == 0, text) }

func when(condition bool, value string) string { return lo.Ternary(condition, value, "") }
