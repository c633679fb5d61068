package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// GPU vendors, spelled as in their resource names.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// GPUs are the devices that a VM's operating system sees. A fraction of a card is one device.
type GPUs struct {
	Vendor string
	Count  int
	MIG    bool
	// Unsupported is set for GPUs that AKS refuses to create nodes with.
	Unsupported bool
}

// sizesByGPUCount lists sizes under their real number of GPUs. It overrides the SKUs API, which has reported wrong counts for several.
var sizesByGPUCount = map[int]string{
	1: `NC4as_T4_v3 NC8as_T4_v3 NC16as_T4_v3 NC6s_v3 NV12s_v3 NV6s_v2
		NV6ads_A10_v5 NV12ads_A10_v5 NV18ads_A10_v5 NV36ads_A10_v5 NV36adms_A10_v5
		NC8ads_A10_v4 NC16ads_A10_v4 NC24ads_A100_v4 NC40ads_H100_v5 NCC40ads_H100_v5
		NC24lds_xl_RTXPRO6000BSE_v6 NC36ds_xl_RTXPRO6000BSE_v6 NC36lds_xl_RTXPRO6000BSE_v6
		NC72ds_xl_RTXPRO6000BSE_v6 NC72lds_xl_RTXPRO6000BSE_v6
		NC144ds_xl_RTXPRO6000BSE_v6 NC144lds_xl_RTXPRO6000BSE_v6
		NV4ads_V710_v5 NV8ads_V710_v5 NV12ads_V710_v5 NV24ads_V710_v5 NV28adms_V710_v5
		NG8ads_V620_v1 NG16ads_V620_v1 NG32ads_V620_v1 NG32adms_V620_v1`,
	2: `NC12s_v3 NV24s_v3 NV12s_v2 NV72ads_A10_v5 NC32ads_A10_v4 NC48ads_A100_v4 NC80adis_H100_v5
		NC288ds_xl_RTXPRO6000BSE_v6 NC288lds_xl_RTXPRO6000BSE_v6`,
	4: `NC64as_T4_v3 NC24s_v3 NC24rs_v3 NV48s_v3 NV24s_v2 NC96ads_A100_v4
		ND128isr_NDR_GB200_v6 ND128isr_GB300_v6`,
	8: `ND40rs_v2 ND96asr_v4 ND96amsr_A100_v4 ND96isr_H100_v5 ND96isr_H200_v5
		ND96is_H100_v5 ND96isf_H100_v5 ND96isrf_H100_v5 ND96is_noIB_H100_v5 ND96is_flex_H100_v5
		ND96is_H200_v5 ND96isf_H200_v5 ND96isrf_H200_v5
		ND96ams_A100_v4 ND96amsf_A100_v4 ND96amsrf_A100_v4 ND96ams_A100_flex_v4 ND96ams_v4
		ND112amsr_A100_v4 ND120amsr_A100_v4 ND96asr_A100_v4 ND112asr_A100_v4 ND120asr_A100_v4
		ND96isr_MI300X_v5 ND96is_MI300X_v5`,
}

var (
	amdSizes  = regexp.MustCompile(`_(mi300x|v710|v620)_`)
	mi25Sizes = regexp.MustCompile(`^nv\d+as_v4$`)
	migSizes  = regexp.MustCompile(`^n[cd]\d.*_(a100|h100|h200)_|^nd96ams_v4$|^nd96asr_v4$`)
)

// gpusOf returns a size's real GPUs. It uses the count that the SKUs API reports only for sizes that sizesByGPUCount lacks.
func gpusOf(size string, reported int) GPUs {
	name := strings.TrimPrefix(strings.ToLower(size), "standard_")
	count := reported
	for n, names := range sizesByGPUCount {
		if slices.Contains(strings.Fields(strings.ToLower(names)), name) {
			count = n
		}
	}
	switch {
	case count == 0, strings.HasPrefix(name, "np"): // The NP series reports its FPGAs as GPUs.
		return GPUs{}
	case mi25Sizes.MatchString(name):
		return GPUs{Vendor: AMD, Count: count, Unsupported: true}
	case amdSizes.MatchString(name):
		return GPUs{Vendor: AMD, Count: count}
	default:
		return GPUs{Vendor: NVIDIA, Count: count, MIG: migSizes.MatchString(name)}
	}
}
