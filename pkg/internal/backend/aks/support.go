package aks

import (
	"cmp"
	"slices"
	"strings"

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
func (p profile) distribution() string {
	if strings.HasPrefix(p.osSKU(), azureLinux) {
		return azureLinux
	}
	return ubuntu
}

// effectiveOS is the operating system with its version. It is empty where that is not known.
func (p profile) effectiveOS() string {
	switch requested, version := cmp.Or(p.pinnedOS(), p.OSSKU, ubuntu), p.cluster.version; {
	case requested != ubuntu && requested != azureLinux:
		return requested
	case requested == ubuntu && (p.security.fips || older(version, "1.35")):
		return ubuntu2204
	case version == "" || older(version, "1.32"):
		return ""
	case requested == ubuntu:
		return ubuntu2404
	default:
		return azureLinux3
	}
}

// unsupported says why AKS refuses the class's settings with every size, if so.
func (p profile) unsupported() string {
	const override = "; a security field that the spec leaves out comes from the system pool, and can be set to false"
	switch system, version := p.effectiveOS(), p.cluster.version; {
	case p.mode == ModePools && p.maxPods < minPoolPods:
		return "AKS needs maxPods of at least 30 in an agent pool of one node; raise maxPods"
	case system == ubuntu2404 && p.security.fips:
		return "AKS has no Ubuntu 24.04 image with security.fips" + override
	case p.osSKU() == ubuntu2404 && (older(version, "1.32") || older("1.38", version)):
		return "AKS offers osSKU Ubuntu2404 with Kubernetes 1.32 to 1.38, and the cluster has " + version + "; use osSKU Ubuntu"
	case p.security.fips && (p.security.secureBoot || p.security.vTPM) && system != ubuntu2204:
		return "AKS allows security.fips with secureBoot or vTPM only on Ubuntu 22.04" + override
	default:
		return ""
	}
}

// unsupportedGPU says why AKS refuses the class's settings with a size's GPUs, if so.
func (p profile) unsupportedGPU(s sku) string {
	switch c := p.card(s); {
	case c.Count == 0:
		return ""
	case p.distribution() == azureLinux && (c.Manufacturer == backend.AMD || slices.Contains(ubuntuOnlyGPUs, cmp.Or(c.Name, modelInName(s.name)))):
		return "has GPUs that AKS does not support on Azure Linux (use osSKU Ubuntu)"
	case p.distribution() == ubuntu && p.security.secureBoot && c.Manufacturer == backend.NVIDIA && !p.gpu.ownDriver():
		return "cannot load AKS's GPU driver with security.secureBoot on Ubuntu (set that to false, or use osSKU AzureLinux or gpu.driver None)"
	default:
		return ""
	}
}
