package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

// SKU is one entry of the Resource SKUs response.
type SKU struct {
	// Raw is the entry as it was recorded.
	Raw       json.RawMessage
	Locations []string
	// Size is nil for entries that are not VM sizes, such as disks.
	Size *Size
}

// Size is what the platform knows about a VM size.
type Size struct {
	Name   string
	Family string
	// Arch is amd64 or arm64.
	Arch string
	// CPUs are the usable vCPUs. QuotaCPUs count against quota, and are more on a constrained size such as E8-2s_v5.
	CPUs, QuotaCPUs int
	MemoryMiB       int
	// GPUs is the real hardware, which may differ from what the entry reports.
	GPUs GPUs
	// Zones are those that the subscription may use, sorted.
	Zones []string
	// Restricted is set if the size is listed but the subscription may not use it.
	Restricted  bool
	TempDiskGiB int
	// EphemeralGiB is the largest ephemeral OS disk that fits.
	EphemeralGiB int

	Spot, Gen2, PremiumIO, EncryptionAtHost, TrustedLaunch bool
}

type wireSKU struct {
	ResourceType string         `json:"resourceType"`
	Name         string         `json:"name"`
	Tier         string         `json:"tier"`
	Size         string         `json:"size"`
	Family       string         `json:"family"`
	Locations    []string       `json:"locations"`
	LocationInfo []locationInfo `json:"locationInfo"`
	Capabilities []capability   `json:"capabilities"`
	Restrictions []restriction  `json:"restrictions"`
}

type locationInfo struct {
	Location string   `json:"location"`
	Zones    []string `json:"zones"`
}

type capability struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type restriction struct {
	Type string `json:"type"`
	Info struct {
		Zones []string `json:"zones"`
	} `json:"restrictionInfo"`
}

// In reports whether the entry is listed in a region.
func (s SKU) In(region string) bool {
	return slices.ContainsFunc(s.Locations, func(l string) bool { return strings.EqualFold(l, region) })
}

// ReportingGPUs returns a copy of the raw entry that reports the given number of GPUs.
func (s SKU) ReportingGPUs(count int) (json.RawMessage, error) {
	var fields map[string]json.RawMessage
	var w wireSKU
	if err := errors.Join(json.Unmarshal(s.Raw, &fields), json.Unmarshal(s.Raw, &w)); err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(w.Capabilities, func(c capability) bool { return c.Name == "GPUs" })
	fields["capabilities"] = encode(append(others, capability{"GPUs", strconv.Itoa(count)}))
	return encode(fields), nil
}

func parseSKU(raw json.RawMessage) (SKU, error) {
	var w wireSKU
	if err := json.Unmarshal(raw, &w); err != nil {
		return SKU{}, err
	}
	if w.ResourceType == "" {
		return SKU{}, errors.New(`not a Resource SKUs entry: it has no "resourceType"`)
	}
	sku := SKU{Raw: raw, Locations: w.Locations}
	if w.ResourceType != "virtualMachines" {
		return sku, nil
	}
	if w.Name == "" || len(w.Locations) == 0 {
		return SKU{}, fmt.Errorf(`size %q needs a "name" and "locations"`, w.Name)
	}
	for _, name := range []string{"vCPUs", "vCPUsAvailable", "MemoryGB", "GPUs"} {
		if value := w.text(name); value != "" {
			if _, ok := amount(value); !ok {
				return SKU{}, fmt.Errorf("size %s: capability %s is %q, want a number", w.Name, name, value)
			}
		}
	}
	sku.Size = w.size()
	return sku, nil
}

func (w wireSKU) size() *Size {
	s := &Size{
		Name:             w.Name,
		Family:           w.Family,
		Arch:             "amd64",
		CPUs:             int(w.number("vCPUs")),
		QuotaCPUs:        int(w.number("vCPUs")),
		MemoryMiB:        int(math.Round(w.number("MemoryGB") * 1024)),
		GPUs:             gpusOf(w.Name, int(w.number("GPUs"))),
		TempDiskGiB:      int(w.number("MaxResourceVolumeMB") / 1024),
		Spot:             w.flag("LowPriorityCapable"),
		Gen2:             strings.Contains(w.text("HyperVGenerations"), "V2"),
		PremiumIO:        w.flag("PremiumIO"),
		EncryptionAtHost: w.flag("EncryptionAtHostSupported"),
	}
	s.TrustedLaunch = s.Gen2 && !w.flag("TrustedLaunchDisabled")
	if available := int(w.number("vCPUsAvailable")); available > 0 {
		s.CPUs = available
	}
	if strings.EqualFold(w.text("CpuArchitectureType"), "Arm64") {
		s.Arch = "arm64"
	}
	if w.flag("EphemeralOSDiskSupported") {
		s.EphemeralGiB = max(s.TempDiskGiB, int(w.number("CachedDiskBytes")/(1<<30)))
		if strings.Contains(w.text("SupportedEphemeralOSDiskPlacements"), "NvmeDisk") {
			s.EphemeralGiB = max(s.EphemeralGiB, int(w.number("NvmeDiskSizeInMiB")/1024))
		}
	}
	if len(w.LocationInfo) > 0 {
		s.Zones = slices.Sorted(slices.Values(w.LocationInfo[0].Zones))
	}
	for _, r := range w.Restrictions {
		switch r.Type {
		case "Location":
			s.Restricted = true
		case "Zone":
			s.Zones = slices.DeleteFunc(s.Zones, func(z string) bool { return slices.Contains(r.Info.Zones, z) })
		}
	}
	return s
}

func (w wireSKU) text(name string) string {
	for _, c := range w.Capabilities {
		if c.Name == name {
			return c.Value
		}
	}
	return ""
}

func (w wireSKU) flag(name string) bool { return strings.EqualFold(w.text(name), "True") }

func (w wireSKU) number(name string) float64 {
	n, _ := amount(w.text(name))
	return n
}

// amount parses a finite number that is not negative.
func amount(s string) (float64, bool) {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, false
	}
	return n, true
}

// sizeSummary has the few facts that the built-in table or a CSV file gives about a size.
type sizeSummary struct {
	name, family          string
	cpus, memoryMiB, gpus int
	tempGiB, cacheGiB     int
	arm, zoneless         bool
}

// sku builds a full SKU entry, and invents what the summary lacks: eastus, zones 1 to 3, no restrictions, and
// support for spot, generation 2, encryption at host and (except on Arm) trusted launch.
func (o sizeSummary) sku() SKU {
	tier, short, _ := strings.Cut(o.name, "_")
	w := wireSKU{
		ResourceType: "virtualMachines", Name: o.name, Tier: tier, Size: short, Family: o.family,
		Locations: []string{defaultRegion},
		// The zones are out of order on purpose, as they are in Azure's replies.
		LocationInfo: []locationInfo{{Location: defaultRegion, Zones: []string{"2", "3", "1"}}},
		Restrictions: []restriction{},
	}
	if o.zoneless {
		w.LocationInfo[0].Zones = []string{}
	}
	add := func(name, value string) { w.Capabilities = append(w.Capabilities, capability{name, value}) }
	add("vCPUs", strconv.Itoa(o.cpus))
	add("vCPUsAvailable", strconv.Itoa(usableCPUs(short, o.cpus)))
	add("MemoryGB", strconv.FormatFloat(float64(o.memoryMiB)/1024, 'f', -1, 64))
	add("MaxResourceVolumeMB", strconv.Itoa(o.tempGiB*1024))
	add("MaxDataDiskCount", strconv.Itoa(min(2*o.cpus, 32)))
	add("LowPriorityCapable", "True")
	add("PremiumIO", "True")
	add("EncryptionAtHostSupported", "True")
	add("RdmaEnabled", titleBool(hasRDMA(short)))
	if o.arm {
		add("CpuArchitectureType", "Arm64")
		add("HyperVGenerations", "V2")
		add("TrustedLaunchDisabled", "True")
	} else {
		add("CpuArchitectureType", "x64")
		add("HyperVGenerations", "V1,V2")
	}
	if o.gpus > 0 {
		add("GPUs", strconv.Itoa(o.gpus))
	}
	add("EphemeralOSDiskSupported", titleBool(o.tempGiB > 0))
	if o.tempGiB > 0 {
		add("SupportedEphemeralOSDiskPlacements", "ResourceDisk,CacheDisk")
	}
	if o.cacheGiB > 0 {
		add("CachedDiskBytes", strconv.FormatInt(int64(o.cacheGiB)<<30, 10))
	}
	return SKU{Raw: encode(w), Locations: w.Locations, Size: w.size()}
}

// usableCPUs reads the count of a constrained size from its name: E8-2s_v5 has 2.
func usableCPUs(short string, cpus int) int {
	var n int
	if _, rest, ok := strings.Cut(short, "-"); ok {
		if _, err := fmt.Sscanf(rest, "%d", &n); err == nil && n > 0 {
			return min(n, cpus)
		}
	}
	return cpus
}

// hasRDMA looks for the "r" among the feature letters of a name such as ND96asr_v4.
func hasRDMA(short string) bool {
	head, _, _ := strings.Cut(short, "_")
	return strings.Contains(head, "r")
}

func titleBool(b bool) string { return lo.Ternary(b, "True", "False") }
