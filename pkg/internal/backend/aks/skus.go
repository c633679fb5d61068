package aks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// fetchSKUs returns the region's VM sizes by their lower-case names.
func (b *Backend) fetchSKUs(ctx context.Context) (map[string]catalog.SKU, error) {
	region := b.region()
	pager := b.api.compute.NewResourceSKUsClient().NewListPager(&armcompute.ResourceSKUsClientListOptions{Filter: new("location eq " + odataString(region))})
	raw, err := collect(ctx, pager, func(p armcompute.ResourceSKUsClientListResponse) []*armcompute.ResourceSKU { return p.Value })
	if hasStatus(err, http.StatusForbidden) && !b.skus.get().known {
		// Fall back to the built-in sizes. A role that is scoped to the cluster, such as gpu-provisioner's, cannot read this API.
		b.skus.record(catalog.BuiltinSKUs(), nil)
	}
	if err != nil {
		return nil, err
	}
	skus := map[string]catalog.SKU{}
	for _, r := range raw {
		if s, ok := parseSKU(r, region); ok {
			skus[strings.ToLower(s.Name)] = s
		}
	}
	if len(skus) == 0 {
		return nil, errors.New("the list has no VM size in " + region)
	}
	return skus, nil
}

func odataString(s string) string { return fmt.Sprintf("'%s'", strings.ReplaceAll(s, "'", "''")) }

func parseSKU(r *armcompute.ResourceSKU, region string) (catalog.SKU, bool) {
	inRegion := func(location *string) bool { return strings.EqualFold(lo.FromPtr(location), region) }
	if lo.FromPtr(r.ResourceType) != "virtualMachines" || r.Name == nil || !slices.ContainsFunc(r.Locations, inRegion) {
		return catalog.SKU{}, false
	}
	c := capabilities{}
	for _, pair := range lo.Compact(r.Capabilities) {
		c[lo.FromPtr(pair.Name)] = lo.FromPtr(pair.Value)
	}
	s := catalog.SKU{
		Name:             *r.Name,
		Quota:            quotaKey(lo.FromPtr(r.Family)),
		Arch:             lo.Ternary(strings.EqualFold(c["CpuArchitectureType"], "Arm64"), karpv1.ArchitectureArm64, karpv1.ArchitectureAmd64),
		CPUs:             int64(cmp.Or(c.number("vCPUsAvailable"), c.number("vCPUs"))),
		BilledCPUs:       int64(c.number("vCPUs")),
		MemoryMiB:        int64(c.number("MemoryGB") * 1024),
		GPU:              catalog.GPUOf(*r.Name, int64(c.number("GPUs"))),
		DataDisks:        int(c.number("MaxDataDiskCount")),
		EphemeralGiB:     c.ephemeralGiB(),
		Spot:             c.is("LowPriorityCapable"),
		EncryptionAtHost: c.is("EncryptionAtHostSupported"),
		PremiumIO:        c.is("PremiumIO"),
		Gen1Only:         c["HyperVGenerations"] == "V1",
		TrustedLaunch:    strings.Contains(c["HyperVGenerations"], "V2") && !c.is("TrustedLaunchDisabled"),
	}
	for _, info := range lo.Compact(r.LocationInfo) {
		if inRegion(info.Location) {
			s.Zones = append(s.Zones, lo.FromSlicePtr(info.Zones)...)
		}
	}
	restricted := false
	for _, restriction := range lo.Compact(r.Restrictions) {
		// Values lists regions, even for a zone restriction. The zones are in RestrictionInfo.
		if len(restriction.Values) > 0 && !slices.ContainsFunc(restriction.Values, inRegion) {
			continue
		}
		if lo.FromPtr(restriction.Type) == armcompute.ResourceSKURestrictionsTypeZone {
			s.Zones = lo.Without(s.Zones, lo.FromSlicePtr(lo.FromPtr(restriction.RestrictionInfo).Zones)...)
		} else {
			restricted = true
		}
	}
	slices.Sort(s.Zones)
	s.Zones = slices.Compact(s.Zones)

	switch {
	case restricted:
		s.Unusable = "is not available to the subscription in " + region
	case s.CPUs < 2 || s.MemoryMiB < 2048:
		s.Unusable = "is below AKS's minimum of 2 vCPUs and 2 GB"
	case c["ConfidentialComputingType"] != "":
		s.Unusable = catalog.UnusableConfidential
	case strings.HasPrefix(s.Name, "Basic_"), s.GPU.Name == catalog.GPUMI25:
		s.Unusable = "is not supported by AKS"
	}
	return s, true
}

// capabilities holds a SKU's capabilities by name. Azure may omit any of them.
type capabilities map[string]string

func (c capabilities) is(name string) bool { return strings.EqualFold(c[name], "True") }

func (c capabilities) number(name string) float64 {
	n, err := strconv.ParseFloat(c[name], 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0
	}
	return n
}

// ephemeralGiB is the largest ephemeral OS disk that fits on any of the size's local disks.
func (c capabilities) ephemeralGiB() int32 {
	if !c.is("EphemeralOSDiskSupported") {
		return 0
	}
	placements := cmp.Or(c["SupportedEphemeralOSDiskPlacements"], "CacheDisk,ResourceDisk")
	var room float64
	for placement, gib := range map[string]float64{
		"CacheDisk":    c.number("CachedDiskBytes") / (1 << 30),
		"ResourceDisk": c.number("MaxResourceVolumeMB") / 1024,
		"NvmeDisk":     c.number("NvmeDiskSizeInMiB") / 1024,
	} {
		if strings.Contains(placements, placement) {
			room = max(room, gib)
		}
	}
	return int32(room)
}
