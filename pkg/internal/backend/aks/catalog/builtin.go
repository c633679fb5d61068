package catalog

import (
	"fmt"
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// builtinSeries has most GPU sizes and the common D sizes, for an identity that may not read the Resource SKUs API. Each series maps a size's vCPUs,
// which are the number in its name, to its memory in GiB.
var builtinSeries = map[string]map[int64]int64{
	"NC%das_T4_v3":      {4: 28, 8: 56, 16: 110, 64: 440},
	"NC%ds_v3":          {6: 112, 12: 224, 24: 448},
	"NC%drs_v3":         {24: 448},
	"ND%drs_v2":         {40: 672},
	"NV%ds_v2":          {6: 112, 12: 224, 24: 448},
	"NV%ds_v3":          {12: 112, 24: 224, 48: 448},
	"NV%dads_A10_v5":    {6: 55, 12: 110, 18: 220, 36: 440, 72: 880},
	"NV%dadms_A10_v5":   {36: 880},
	"NC%dads_A10_v4":    {8: 100, 16: 200, 32: 400},
	"NC%dads_A100_v4":   {24: 220, 48: 440, 96: 880},
	"ND%dasr_v4":        {96: 900},
	"ND%damsr_A100_v4":  {96: 1800},
	"NC%dads_H100_v5":   {40: 320},
	"NC%dadis_H100_v5":  {80: 640},
	"NCC%dads_H100_v5":  {40: 320},
	"ND%disr_H100_v5":   {96: 1900},
	"ND%disr_H200_v5":   {96: 1850},
	"ND%disr_MI300X_v5": {96: 1850},
	"ND%dis_MI300X_v5":  {96: 1850},
	"NV%dads_V710_v5":   {4: 16, 8: 32, 12: 64, 24: 128},
	"NV%dadms_V710_v5":  {28: 160},
	"NG%dads_V620_v1":   {8: 16, 16: 32, 32: 64},
	"NG%dadms_V620_v1":  {32: 176},

	"D%ds_v3":   generalPurpose(64),
	"D%ds_v4":   generalPurpose(64),
	"D%dds_v4":  generalPurpose(64),
	"D%das_v4":  generalPurpose(96),
	"D%ds_v5":   generalPurpose(96),
	"D%dds_v5":  generalPurpose(96),
	"D%das_v5":  generalPurpose(96),
	"D%dads_v5": generalPurpose(96),
}

func generalPurpose(largest int64) map[int64]int64 {
	sizes := map[int64]int64{}
	for _, cpus := range []int64{2, 4, 8, 16, 32, 48, 64, 96} {
		if cpus <= largest {
			sizes[cpus] = 4 * cpus
		}
	}
	return sizes
}

// BuiltinSKUs returns the built-in sizes by their lower-case names. The table has no zones, restrictions or features,
// so each size is assumed to support everything, and AKS refuses a launch where that is wrong.
func BuiltinSKUs() map[string]SKU {
	skus := map[string]SKU{}
	for format, sizes := range builtinSeries {
		for cpus, memoryGiB := range sizes {
			name := "Standard_" + fmt.Sprintf(format, cpus)
			s := SKU{
				Name: name, Arch: karpv1.ArchitectureAmd64, CPUs: cpus, BilledCPUs: cpus, MemoryMiB: memoryGiB * 1024, GPU: GPUOf(name, 0),
				Spot: true, EncryptionAtHost: true, TrustedLaunch: true, builtin: true,
			}
			if strings.HasPrefix(format, "NCC") {
				s.Unusable = UnusableConfidential
			}
			skus[strings.ToLower(name)] = s
		}
	}
	return skus
}
