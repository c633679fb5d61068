package catalog

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// The values of osSKU, and of the labels that follow from it.
const (
	ubuntu      = "Ubuntu"
	ubuntu2204  = "Ubuntu2204"
	ubuntu2404  = "Ubuntu2404"
	azureLinux  = "AzureLinux"
	azureLinux3 = "AzureLinux3"
)

// minPoolPods is the least that AKS allows for maxPods times the nodes of a pool.
const minPoolPods = 30

// ubuntuOnlyGPUs are the NVIDIA cards for which Azure Linux has no driver.
var ubuntuOnlyGPUs = []string{"m60", "gb200", "gb300", "rtx-pro-6000"}

// distribution is the operating system without its version.
func (p Profile) distribution() string {
	if strings.HasPrefix(p.RequestedOSSKU(), azureLinux) {
		return azureLinux
	}
	return ubuntu
}

// effectiveOS is the operating system with its version. It is empty where that is not known.
func (p Profile) effectiveOS() string {
	switch requested, version := cmp.Or(p.pinnedOS(), p.OSSKU, ubuntu), p.Cluster.Version; {
	case requested != ubuntu && requested != azureLinux:
		return requested
	case requested == ubuntu && (p.Security.FIPS || Older(version, "1.35")):
		return ubuntu2204
	case version == "" || Older(version, "1.32"):
		return ""
	case requested == ubuntu:
		return ubuntu2404
	default:
		return azureLinux3
	}
}

// Unsupported says why AKS would refuse the class's settings with every size. It is empty if AKS would not.
func (p Profile) Unsupported() string {
	const override = "; a security field that the spec leaves out comes from the system pool, and can be set to false"
	switch system, version := p.effectiveOS(), p.Cluster.Version; {
	case p.Mode == ModePools && p.MaxPods < minPoolPods:
		return "AKS needs maxPods of at least 30 in an agent pool of one node; raise maxPods"
	case system == ubuntu2404 && p.Security.FIPS:
		return "AKS has no Ubuntu 24.04 image with security.fips" + override
	case p.RequestedOSSKU() == ubuntu2404 && (Older(version, "1.32") || Older("1.38", version)):
		return "AKS offers osSKU Ubuntu2404 with Kubernetes 1.32 to 1.38, and the cluster has " + version + "; use osSKU Ubuntu"
	case p.Security.FIPS && (p.Security.SecureBoot || p.Security.VTPM) && system != ubuntu2204:
		return "AKS allows security.fips with secureBoot or vTPM only on Ubuntu 22.04" + override
	default:
		return ""
	}
}

// unsupportedGPU says why AKS would refuse the class's settings with a size's GPUs. It is empty if AKS would not.
func (p Profile) unsupportedGPU(s SKU) string {
	switch c := p.Card(s); {
	case c.Count == 0:
		return ""
	case p.distribution() == azureLinux && (c.Manufacturer == backend.AMD || slices.Contains(ubuntuOnlyGPUs, cmp.Or(c.Name, modelInName(s.Name)))):
		return "has GPUs that AKS does not support on Azure Linux (use osSKU Ubuntu)"
	case p.distribution() == ubuntu && p.Security.SecureBoot && c.Manufacturer == backend.NVIDIA && !p.GPU.OwnDriver():
		return "cannot load AKS's GPU driver with security.secureBoot on Ubuntu (set that to false, or use osSKU AzureLinux or gpu.driver None)"
	default:
		return ""
	}
}

// pinProblem says why a size cannot start from the image that nodeImageVersion pins. It is empty if the size can.
func (p Profile) pinProblem(s SKU) string {
	switch pin := p.NodeImageVersion; {
	case pin == "":
		return ""
	case p.Mode != ModeMachines:
		return "can have a nodeImageVersion only with --azure-mode=machines"
	case strings.Contains(pin, "arm64") != (s.Arch == karpv1.ArchitectureArm64):
		return "has another architecture than nodeImageVersion"
	case strings.Contains(pin, "gen2") == s.Gen1Only:
		return "is of another VM generation than nodeImageVersion"
	default:
		return ""
	}
}

// RequestedOSSKU is the osSKU that the class names, or else that of its pinned image.
func (p Profile) RequestedOSSKU() string { return cmp.Or(p.OSSKU, p.pinnedOS()) }

// pinnedOS is the operating system of the pinned image, if there is one that Joiner knows.
func (p Profile) pinnedOS() string {
	switch pin := p.NodeImageVersion; {
	case strings.HasPrefix(pin, "AKSUbuntu-2204"):
		return ubuntu2204
	case strings.HasPrefix(pin, "AKSUbuntu-2404"):
		return ubuntu2404
	default:
		return when(strings.HasPrefix(pin, "AKSAzureLinux-V3"), azureLinux3)
	}
}

// Older compares two dotted versions over the parts that both have. It is false if a part that matters is not a number.
func Older(version, than string) bool {
	a, b := strings.Split(version, "."), strings.Split(than, ".")
	for i := range min(len(a), len(b)) {
		x, errX := strconv.Atoi(a[i])
		y, errY := strconv.Atoi(b[i])
		if errX != nil || errY != nil || x != y {
			return errX == nil && errY == nil && x < y
		}
	}
	return false
}
