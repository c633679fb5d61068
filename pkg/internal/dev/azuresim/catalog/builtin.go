package catalog

import (
	"strings"
	"sync"
)

// builtin has Linux list prices in eastus as of June 2026, in USD per hour. The MI300X had no list price there, so
// its price is an estimate. Most of the disk sizes are estimates too.
var builtin = []struct {
	name, family                             string
	cpus, memoryGiB, gpus, tempGiB, cacheGiB int
	usd                                      float64
}{
	{"D2s_v5", "standardDSv5Family", 2, 8, 0, 0, 0, 0.096},
	{"D4s_v5", "standardDSv5Family", 4, 16, 0, 0, 0, 0.192},
	{"D8s_v5", "standardDSv5Family", 8, 32, 0, 0, 0, 0.384},
	{"D16s_v5", "standardDSv5Family", 16, 64, 0, 0, 0, 0.768},
	{"D32s_v5", "standardDSv5Family", 32, 128, 0, 0, 0, 1.536},
	{"D48s_v5", "standardDSv5Family", 48, 192, 0, 0, 0, 2.304},
	{"D64s_v5", "standardDSv5Family", 64, 256, 0, 0, 0, 3.072},
	{"D2ps_v5", armFamily, 2, 8, 0, 0, 0, 0.077},
	{"D4ps_v5", armFamily, 4, 16, 0, 0, 0, 0.154},
	{"D8ps_v5", armFamily, 8, 32, 0, 0, 0, 0.308},
	{"D16ps_v5", armFamily, 16, 64, 0, 0, 0, 0.616},
	{"D2ds_v5", "standardDDSv5Family", 2, 8, 0, 75, 50, 0.113},
	{"D4ds_v5", "standardDDSv5Family", 4, 16, 0, 150, 100, 0.226},
	{"D8ds_v5", "standardDDSv5Family", 8, 32, 0, 300, 200, 0.452},
	{"D16ds_v5", "standardDDSv5Family", 16, 64, 0, 600, 400, 0.904},
	{"E2s_v5", "standardESv5Family", 2, 16, 0, 0, 0, 0.126},
	{"E4s_v5", "standardESv5Family", 4, 32, 0, 0, 0, 0.252},
	{"E8s_v5", "standardESv5Family", 8, 64, 0, 0, 0, 0.504},
	{"E16s_v5", "standardESv5Family", 16, 128, 0, 0, 0, 1.008},
	{"E32s_v5", "standardESv5Family", 32, 256, 0, 0, 0, 2.016},
	{"F8s_v2", "standardFSv2Family", 8, 16, 0, 64, 128, 0.338},
	{"F16s_v2", "standardFSv2Family", 16, 32, 0, 128, 256, 0.677},
	{"F32s_v2", "standardFSv2Family", 32, 64, 0, 256, 512, 1.353},

	{"NC4as_T4_v3", "Standard NCASv3_T4 Family", 4, 28, 1, 176, 0, 0.526},
	{"NC8as_T4_v3", "Standard NCASv3_T4 Family", 8, 56, 1, 352, 0, 0.752},
	{"NC16as_T4_v3", "Standard NCASv3_T4 Family", 16, 110, 1, 352, 144, 1.204},
	{"NC64as_T4_v3", "Standard NCASv3_T4 Family", 64, 440, 4, 2816, 0, 4.352},
	{"NC6s_v3", zonelessFamily, 6, 112, 1, 736, 320, 3.06},
	{"NV6ads_A10_v5", "StandardNVADSA10v5Family", 6, 55, 1, 180, 0, 0.454},
	{"NV12ads_A10_v5", "StandardNVADSA10v5Family", 12, 110, 1, 360, 0, 0.908},
	{"NV18ads_A10_v5", "StandardNVADSA10v5Family", 18, 220, 1, 720, 0, 1.6},
	{"NV36ads_A10_v5", "StandardNVADSA10v5Family", 36, 440, 1, 1440, 0, 3.2},
	{"NV72ads_A10_v5", "StandardNVADSA10v5Family", 72, 880, 2, 2880, 0, 6.52},
	{"NC24ads_A100_v4", "StandardNCADSA100v4Family", 24, 220, 1, 64, 256, 3.673},
	{"NC48ads_A100_v4", "StandardNCADSA100v4Family", 48, 440, 2, 128, 512, 7.346},
	{"NC96ads_A100_v4", "StandardNCADSA100v4Family", 96, 880, 4, 256, 1024, 14.692},
	{"NC40ads_H100_v5", "StandardNCadsH100v5Family", 40, 320, 1, 128, 0, 6.98},
	{"ND40rs_v2", "standardNDSv2Family", 40, 672, 8, 2900, 0, 22.032},
	{"ND96asr_v4", "Standard NDASv4_A100 Family", 96, 900, 8, 2900, 0, 27.197},
	{"ND96ams_A100_v4", "standard NDAMSv4_A100Family", 96, 1800, 8, 2900, 0, 32.77},
	{"ND96isr_H100_v5", "standardNDSH100v5Family", 96, 1900, 8, 1000, 0, 98.32},
	{"ND96isr_MI300X_v5", "standardNDISv5MI300XFamily", 96, 1850, 8, 1000, 0, 48},
}

const (
	armFamily      = "standardDPSv5Family"
	zonelessFamily = "standardNCSv3Family"
)

var builtinSizes = sync.OnceValue(func() map[string]*Size { return Builtin().Sizes() })

// BuiltinSize returns the built-in size of that name, or nil.
func BuiltinSize(name string) *Size { return builtinSizes()[strings.ToLower(name)] }

// Builtin returns some forty real sizes at eastus list prices.
func Builtin() Catalog {
	c := Catalog{Region: defaultRegion}
	for _, b := range builtin {
		c.SKUs = append(c.SKUs, sizeSummary{
			name: "Standard_" + b.name, family: b.family,
			cpus: b.cpus, memoryMiB: b.memoryGiB * 1024, gpus: b.gpus,
			tempGiB: b.tempGiB, cacheGiB: b.cacheGiB,
			arm: b.family == armFamily, zoneless: b.family == zonelessFamily,
		}.sku())
		c.Prices = append(c.Prices, withDecoyPrices("Standard_"+b.name, b.usd)...)
	}
	return c
}
