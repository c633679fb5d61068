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

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const unusableConfidential = "is a confidential VM, which needs an image that Joiner does not offer"

// sku is a VM size as the Resource SKUs API describes it, with its GPUs corrected.
type sku struct {
	name string
	// quota is the key of the family's quota.
	quota string
	arch  string
	// cpus is less than billedCPUs on constrained sizes.
	cpus, billedCPUs int64
	memoryMiB        int64
	gpu              backend.GPU
	// zones are open to the subscription, and spelled as Azure's APIs do: "1".
	zones []string

	dataDisks    int
	ephemeralGiB int32

	spot, encryptionAtHost, trustedLaunch, gen1Only, premiumIO bool
	// builtin means that the size comes from Joiner's own table, which knows nothing of its disks.
	builtin bool
	// unusable, if set, says why no NodeClass can use the size.
	unusable string
}

// fetchSKUs returns the region's VM sizes by their lower-case names.
func (b *Backend) fetchSKUs(ctx context.Context) (map[string]sku, error) {
	region := b.region()
	pager := b.api.skus.NewListPager(&armcompute.ResourceSKUsClientListOptions{Filter: new("location eq " + odataString(region))})
	raw, err := collect(ctx, pager, func(p armcompute.ResourceSKUsClientListResponse) []*armcompute.ResourceSKU { return p.Value })
	if hasStatus(err, http.StatusForbidden) && !b.skus.get().known {
		// A role on the cluster alone, such as gpu-provisioner's, does not cover this API.
		b.skus.record(builtinSKUs(), nil)
	}
	if err != nil {
		return nil, err
	}
	skus := map[string]sku{}
	for _, r := range raw {
		if s, ok := parseSKU(r, region); ok {
			skus[strings.ToLower(s.name)] = s
		}
	}
	if len(skus) == 0 {
		return nil, errors.New("the list has no VM size in " + region)
	}
	return skus, nil
}

func odataString(s string) string { return fmt.Sprintf("'%s'", strings.ReplaceAll(s, "'", "''")) }

func parseSKU(r *armcompute.ResourceSKU, region string) (sku, bool) {
	inRegion := func(location *string) bool { return strings.EqualFold(lo.FromPtr(location), region) }
	if lo.FromPtr(r.ResourceType) != "virtualMachines" || r.Name == nil || !slices.ContainsFunc(r.Locations, inRegion) {
		return sku{}, false
	}
	c := capabilities{}
	for _, pair := range lo.Compact(r.Capabilities) {
		c[lo.FromPtr(pair.Name)] = lo.FromPtr(pair.Value)
	}
	s := sku{
		name:             *r.Name,
		quota:            quotaKey(lo.FromPtr(r.Family)),
		arch:             lo.Ternary(strings.EqualFold(c["CpuArchitectureType"], "Arm64"), karpv1.ArchitectureArm64, karpv1.ArchitectureAmd64),
		cpus:             int64(cmp.Or(c.number("vCPUsAvailable"), c.number("vCPUs"))),
		billedCPUs:       int64(c.number("vCPUs")),
		memoryMiB:        int64(c.number("MemoryGB") * 1024),
		gpu:              gpuOf(*r.Name, int64(c.number("GPUs"))),
		dataDisks:        int(c.number("MaxDataDiskCount")),
		ephemeralGiB:     c.ephemeralGiB(),
		spot:             c.is("LowPriorityCapable"),
		encryptionAtHost: c.is("EncryptionAtHostSupported"),
		premiumIO:        c.is("PremiumIO"),
		gen1Only:         c["HyperVGenerations"] == "V1",
		trustedLaunch:    strings.Contains(c["HyperVGenerations"], "V2") && !c.is("TrustedLaunchDisabled"),
	}
	for _, info := range lo.Compact(r.LocationInfo) {
		if inRegion(info.Location) {
			s.zones = append(s.zones, lo.FromSlicePtr(info.Zones)...)
		}
	}
	restricted := false
	for _, restriction := range lo.Compact(r.Restrictions) {
		// Values holds regions, even in a restriction of zones.
		if len(restriction.Values) > 0 && !slices.ContainsFunc(restriction.Values, inRegion) {
			continue
		}
		if lo.FromPtr(restriction.Type) == armcompute.ResourceSKURestrictionsTypeZone {
			s.zones = lo.Without(s.zones, lo.FromSlicePtr(lo.FromPtr(restriction.RestrictionInfo).Zones)...)
		} else {
			restricted = true
		}
	}
	slices.Sort(s.zones)
	s.zones = slices.Compact(s.zones)

	switch {
	case restricted:
		s.unusable = "is not available to the subscription in " + region
	case s.cpus < 2 || s.memoryMiB < 2048:
		s.unusable = "is below AKS's minimum of 2 vCPUs and 2 GB"
	case c["ConfidentialComputingType"] != "":
		s.unusable = unusableConfidential
	case strings.HasPrefix(s.name, "Basic_"), s.gpu.Name == gpuMI25:
		s.unusable = "is not supported by AKS"
	}
	return s, true
}

// capabilities are pairs of strings, any of which may be missing.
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
