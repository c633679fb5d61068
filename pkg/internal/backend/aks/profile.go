package aks

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const (
	diskEphemeral = "Ephemeral"
	minDiskGiB    = 30
	// maxEphemeralGiB is Azure's limit, however large the local disk.
	maxEphemeralGiB = 2040
)

// profile is a NodeClass with its defaults filled in. Both the prediction
// of a node and the request for it come from here, so that they agree.
type profile struct {
	*v1alpha1.AzureNodeClassSpec
	cluster cluster
	mode    Mode

	subnet, podSubnet, podIPMode string
	maxPods                      int32
	security                     security
	gpu                          gpuSetup
}

func resolve(spec *v1alpha1.AzureNodeClassSpec, c cluster, mode Mode) profile {
	wanted := lo.FromPtr(spec.Security)
	p := profile{
		AzureNodeClassSpec: spec,
		cluster:            c,
		mode:               mode,
		subnet:             cmp.Or(string(spec.SubnetID), c.subnet),
		podSubnet:          cmp.Or(string(spec.PodSubnetID), c.podSubnet),
		gpu:                gpuSetup{lo.FromPtr(spec.GPU)},
		security: security{
			encryptionAtHost: lo.FromPtrOr(wanted.EncryptionAtHost, c.security.encryptionAtHost),
			fips:             lo.FromPtrOr(wanted.FIPS, c.security.fips),
			secureBoot:       lo.FromPtrOr(wanted.SecureBoot, c.security.secureBoot),
			vTPM:             lo.FromPtrOr(wanted.VTPM, c.security.vTPM),
		},
	}
	inheritedMode := when(strings.EqualFold(p.podSubnet, c.podSubnet), c.podIPMode)
	p.podIPMode = cmp.Or(spec.PodIPAllocationMode, p.podIPModeInUse(), inheritedMode)
	switch {
	case spec.MaxPods != nil:
		p.maxPods = *spec.MaxPods
	case c.kubenet || p.podSubnet != "":
		p.maxPods = 110
	case c.azureCNI && !c.overlay:
		p.maxPods = 30
	default:
		p.maxPods = 250
	}
	return p
}

// podIPModeInUse is the allocation mode of the pools that are on the pod subnet already, if any.
func (p profile) podIPModeInUse() string { return p.cluster.podIPModes[strings.ToLower(p.podSubnet)] }

func (p profile) diskType() string { return lo.FromPtr(p.OSDisk).Type }

func (p profile) diskGiB(s sku) int32 {
	if size := lo.FromPtr(p.OSDisk).SizeGB; size != nil {
		return *size
	}
	var size int32
	switch {
	case s.billedCPUs >= 64:
		size = 1024
	case s.billedCPUs >= 16:
		size = 512
	case s.billedCPUs >= 8:
		size = 256
	default:
		size = 128
	}
	if p.diskType() == diskEphemeral {
		return max(min(size, s.ephemeralGiB), minDiskGiB)
	}
	return size
}

// unusable says why a size cannot be set up as the profile asks, if so.
func (p profile) unusable(s sku) string {
	arm := s.arch == karpv1.ArchitectureArm64
	switch {
	case s.unusable != "":
		return s.unusable
	case p.unsupported() != "":
		return "cannot be launched, because " + p.unsupported()
	case p.security.encryptionAtHost && !s.encryptionAtHost:
		return "cannot do security.encryptionAtHost"
	case (p.security.secureBoot || p.security.vTPM) && (!s.trustedLaunch || arm):
		return "cannot do security.secureBoot or security.vTPM"
	case p.security.fips && arm && p.distribution() != azureLinux:
		return "can do security.fips only with Azure Linux"
	case p.diskType() == diskEphemeral && min(s.ephemeralGiB, maxEphemeralGiB) < p.diskGiB(s):
		return fmt.Sprintf("has no room for an ephemeral osDisk of %d GiB", p.diskGiB(s))
	default:
		return cmp.Or(p.pinProblem(s), p.unsupportedGPU(s), p.gpu.unusable(p.card(s)))
	}
}

// networkProblem says why the subnets cannot work in the cluster, if so.
func (p profile) networkProblem() string {
	switch {
	case p.PodSubnetID != "" && (p.cluster.overlay || !p.cluster.azureCNI):
		return "podSubnetID needs Azure CNI without an overlay, which the cluster does not use; remove the field"
	case p.PodSubnetID != "" && p.subnet == "":
		return "podSubnetID needs subnetID, because the system pool has no subnet of its own"
	case p.PodSubnetID != "" && !strings.EqualFold(vnetOf(p.podSubnet), vnetOf(p.subnet)):
		return "podSubnetID must be in the nodes' virtual network, " + vnetOf(p.subnet)
	case p.SubnetID != "" && p.cluster.subnet != "" && !strings.EqualFold(vnetOf(p.subnet), vnetOf(p.cluster.subnet)):
		return "subnetID must be in the cluster's virtual network, " + vnetOf(p.cluster.subnet)
	case p.PodIPAllocationMode != "" && p.podSubnet == "":
		return "podIPAllocationMode needs a pod subnet; set podSubnetID, or remove the field"
	case p.podIPModeInUse() != "" && p.podIPModeInUse() != p.podIPMode:
		return fmt.Sprintf("the pools on the pod subnet have podIPAllocationMode %s, and one subnet cannot mix modes; remove the field, or name another podSubnetID", p.podIPModeInUse())
	default:
		return ""
	}
}

func vnetOf(subnetID string) string {
	parts := strings.Split(subnetID, "/")
	return strings.Join(parts[:max(len(parts)-2, 0)], "/")
}
