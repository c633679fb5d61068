package azuresim

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

// LabelPrefix starts the keys of the labels that AKS alone may set.
const LabelPrefix = "kubernetes.azure.com/"

// zoneLabel turns a zone as the API spells it (2, or "" for none) into the value of the Kubernetes label (eastus-2, or 0).
func (s *Sim) zoneLabel(zone string) string {
	if zone == "" {
		return "0"
	}
	return s.Region() + "-" + zone
}

// labels returns a node's labels: the pool's, and those that AKS, the kubelet, the cloud node manager and the disk driver add.
func (s *Sim) labels(p *pool, v *vm) map[string]string {
	zone, diskZone := s.zoneLabel(v.zone), ""
	if v.zone != "" {
		diskZone = zone
	}
	labels := map[string]string{}
	maps.Copy(labels, p.spec.NodeLabels)
	maps.Copy(labels, map[string]string{
		corev1.LabelHostname:                v.name,
		corev1.LabelOSStable:                "linux",
		corev1.LabelArchStable:              p.size.Arch,
		corev1.LabelInstanceTypeStable:      p.spec.VMSize,
		corev1.LabelTopologyRegion:          s.Region(),
		corev1.LabelTopologyZone:            zone,
		"beta.kubernetes.io/os":             "linux",
		"beta.kubernetes.io/arch":           p.size.Arch,
		corev1.LabelInstanceType:            p.spec.VMSize,
		corev1.LabelFailureDomainBetaRegion: s.Region(),
		corev1.LabelFailureDomainBetaZone:   zone,
		"topology.disk.csi.azure.com/zone":  diskZone,
	})
	for key, value := range s.aksLabels(p, v) {
		labels[LabelPrefix+key] = value
		switch key {
		case "agentpool", "storageprofile", "storagetier", "accelerator":
			labels[key] = value // AKS also sets these older labels without the prefix.
		}
	}
	return labels
}

// aksLabels returns the labels that AKS sets, with LabelPrefix left off their keys.
func (s *Sim) aksLabels(p *pool, v *vm) map[string]string {
	labels := map[string]string{
		"agentpool":                          p.agentPool(),
		"cluster":                            clusterLabel(s.nodeGroup),
		"mode":                               strings.ToLower(p.spec.Mode),
		"role":                               "agent",
		"priority":                           "regular",
		"nodepool-type":                      p.spec.Type,
		"node-image-version":                 imageName(&p.spec, p.size, v.version, v.release),
		"os-sku":                             imageFamilies[p.spec.OSSKU].family,
		"os-sku-requested":                   p.spec.OSSKU,
		"os-sku-effective":                   effectiveOS(&p.spec, v.version),
		"sku-cpu":                            strconv.Itoa(p.size.CPUs),
		"sku-memory":                         strconv.Itoa(p.size.MemoryMiB),
		"storageprofile":                     strings.ToLower(p.spec.OSDiskType),
		"storagetier":                        "Standard_LRS",
		"kubelet-identity-client-id":         KubeletClientID,
		"kubelet-serving-ca":                 "cluster",
		"localdns-state":                     "disabled",
		"consolidated-additional-properties": stableGUID(p.agentPool()),
	}
	var dns struct{ Mode string }
	var streaming struct{ Enabled bool }
	// A profile that is absent or malformed turns nothing on.
	_, _ = json.Unmarshal(p.spec.LocalDNSProfile, &dns), json.Unmarshal(p.spec.ArtifactStreamingProfile, &streaming)
	for _, label := range []struct {
		applies    bool
		key, value string
	}{
		{p.spec.spot(), "priority", "spot"},
		{p.size.PremiumIO && p.spec.OSDiskType == diskManaged, "storagetier", "Premium_LRS"},
		{p.size.GPUs.Vendor == catalog.NVIDIA, "accelerator", catalog.NVIDIA},
		{ptr.Deref(p.spec.EnableFIPS, false), "fips_enabled", "true"},
		{p.spec.trustedLaunch(), "security-type", "TrustedLaunch"},
		{strings.EqualFold(dns.Mode, "Required"), "localdns-state", "enabled"},
		{streaming.Enabled, "artifactstreaming-enabled", "true"},
		{strings.EqualFold(p.spec.WorkloadRuntime, "KataVmIsolation"), "kata-vm-isolation", "true"},
		{s.network.Dataplane == DataplaneCilium, "ebpf-dataplane", DataplaneCilium},
		{s.network.Policy != "", "network-policy", s.network.Policy},
		{v.quarantined, "upgrade-status", "Quarantined"},
	} {
		if label.applies {
			labels[label.key] = label.value
		}
	}
	s.addSubnetLabels(labels, p, v)
	return labels
}

// addSubnetLabels adds the labels that describe the subnets. AKS sets them only with an overlay or a pod subnet.
func (s *Sim) addSubnetLabels(labels map[string]string, p *pool, v *vm) {
	// describe adds a label for each part of a subnet's ID, and returns a GUID for its virtual network.
	describe := func(prefix, subnet string) string {
		parts := strings.Split(subnet, "/")
		for key, i := range map[string]int{"subscription": 2, "resourcegroup": 4, "name": 8, "subnet": 10} {
			if len(validation.IsValidLabelValue(parts[i])) == 0 {
				labels[prefix+key] = parts[i]
			}
		}
		return stableGUID(strings.Join(parts[:9], "/"))
	}
	switch {
	case p.spec.PodSubnetID != "":
		labels["podnetwork-delegationguid"] = describe("podnetwork-", p.spec.PodSubnetID)
	case s.plugin() == PluginOverlay:
		labels["azure-cni-overlay"], labels["podnetwork-type"] = "true", PluginOverlay
		labels["network-stateless-cni"] = strconv.FormatBool(v.version.Minor() >= 34)
	default:
		return
	}
	labels["nodenetwork-vnetguid"] = describe("network-", s.nodeSubnet(p))
}

// clusterLabel turns the name of the node resource group into a valid label value, in the way that AKS does.
func clusterLabel(group string) string {
	const longest = validation.LabelValueMaxLength
	value := strings.NewReplacer("(", "-", ")", "-").Replace(group)
	value = value[:min(len(value), longest)]
	if strings.TrimRight(value, "-_.") != value {
		value = value[:min(len(value), longest-1)] + "z"
	}
	return value
}

// stableGUID gives a name the same GUID each time, whatever its case.
func stableGUID(name string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(name)))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}
