package aks

import (
	"regexp"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestVariantsOfAGPUSeries(t *testing.T) {
	for sizes, want := range map[string]backend.GPU{
		"ND96is_H100_v5 ND96isf_H100_v5 ND96isrf_H100_v5 ND96is_noIB_H100_v5 ND96is_flex_H100_v5": {Count: 8, Name: "h100", MemoryMiB: 80 << 10},
		"ND96is_H200_v5 ND96isf_H200_v5 ND96isrf_H200_v5":                                         {Count: 8, Name: "h200", MemoryMiB: 141 << 10},
		"ND96ams_A100_v4 ND96amsf_A100_v4 ND96amsrf_A100_v4 ND96ams_A100_flex_v4 ND96ams_v4":      {Count: 8, Name: "a100", MemoryMiB: 80 << 10},
		"ND112amsr_A100_v4 ND120amsr_A100_v4":                                                     {Count: 8, Name: "a100", MemoryMiB: 80 << 10},
		"ND96asr_A100_v4 ND112asr_A100_v4 ND120asr_A100_v4":                                       {Count: 8, Name: "a100", MemoryMiB: 40 << 10},
		// The table has no count for these, so the reported one stands.
		"NC256ds_xl_RTXPRO6000BSE_v6 NC320lds_xl_RTXPRO6000BSE_v6": {Count: 2, Name: "rtx-pro-6000", MemoryMiB: 96 << 10},
		"NC128ds_xl_RTXPRO6000BSE_v6":                              {Count: 1, Name: "rtx-pro-6000", MemoryMiB: 96 << 10},
		"NC8lds_xl_RTXPRO6000BSE_v6":                               {Count: 1, Name: "rtx-pro-6000", Fractional: true},
	} {
		want.Manufacturer = backend.NVIDIA
		for size := range strings.FieldsSeq(sizes) {
			equal(t, size, gpuOf("Standard_"+size, want.Count), want)
		}
	}
}

func TestEveryRecordedGPUSizeHasAModel(t *testing.T) {
	name := regexp.MustCompile(`Standard_N[CDGV][A-Za-z0-9_]+`)
	var sizes []string
	for _, file := range []string{
		"gpu-sizes.csv", "vm-sizes-2026.csv", "prices-eastus-2026.csv", "prices-southcentralus-2026.csv", "retail-prices-westeurope-2026.csv.gz",
		"retail-prices-francecentral-2021.json.gz", "skus-eastus-2020.json.gz", "skus-southcentralus-2025-sample.json",
	} {
		sizes = append(sizes, name.FindAllString(recording(t, file), -1)...)
	}
	if sizes = lo.Uniq(sizes); len(sizes) < 100 {
		t.Fatalf("only %d sizes", len(sizes))
	}
	equal(t, "sizes without a model", lo.Filter(sizes, func(size string, _ int) bool { return gpuOf(size, 1).Name == "" }), nil)
}
