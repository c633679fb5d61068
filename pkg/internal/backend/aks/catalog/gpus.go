package catalog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// GPUMI25 is a model that AKS does not support.
const GPUMI25 = "mi25"

// gpuSeries is a series of sizes with one model of GPU. Joiner needs this table because the SKUs API names no model, reports
// a sixth of a card as one GPU, omits some GPUs, miscounts others and counts FPGAs.
type gpuSeries struct {
	// pattern matches the name after "Standard_". Its one group is the number in the name.
	pattern      *regexp.Regexp
	manufacturer string
	model        string
	cardGiB      float64
	// cards maps the number in the name to the cards that the size has.
	cards map[int]float64
}

func series(pattern, manufacturer, model string, cardGiB float64, cards map[int]float64) gpuSeries {
	pattern = "(?i)^Standard_" + strings.Replace(pattern, "#", `(\d+)`, 1) + "$"
	return gpuSeries{regexp.MustCompile(pattern), manufacturer, model, cardGiB, cards}
}

var (
	allSeries = []gpuSeries{
		series(`NC#r?(?:_Promo)?`, backend.NVIDIA, "k80", 12, map[int]float64{6: 1, 12: 2, 24: 4}),
		series(`NC#r?s_v2`, backend.NVIDIA, "p100", 16, map[int]float64{6: 1, 12: 2, 24: 4}),
		series(`ND#r?s`, backend.NVIDIA, "p40", 24, map[int]float64{6: 1, 12: 2, 24: 4}),
		// The memory is left unknown, because these sizes may have either the 16 GB or the 32 GB card.
		series(`ND#s_v[23]`, backend.NVIDIA, "v100", 0, map[int]float64{40: 8}),
		series(`NC#as_T4_v3`, backend.NVIDIA, "t4", 16, map[int]float64{4: 1, 8: 1, 16: 1, 64: 4}),
		series(`NC#r?s_v3`, backend.NVIDIA, "v100", 16, map[int]float64{6: 1, 12: 2, 24: 4}),
		series(`ND#rs_v2`, backend.NVIDIA, "v100", 32, map[int]float64{40: 8}),
		series(`NV#(?:s_v2|r?(?:_Promo)?)`, backend.NVIDIA, "m60", 8, map[int]float64{6: 1, 12: 2, 24: 4}),
		series(`NV#s_v3`, backend.NVIDIA, "m60", 8, map[int]float64{12: 1, 24: 2, 48: 4}),
		series(`NV#adm?s_A10_v5`, backend.NVIDIA, "a10", 24, map[int]float64{6: 1. / 6, 12: 1. / 3, 18: 1. / 2, 36: 1, 72: 2}),
		series(`NC#ads_A10_v4`, backend.NVIDIA, "a10", 24, map[int]float64{8: 1. / 2, 16: 1, 32: 2}),
		series(`NC#ads_A100_v4`, backend.NVIDIA, "a100", 80, map[int]float64{24: 1, 48: 2, 96: 4}),
		series(`ND#amsr?f?(?:_A100)?(?:_flex)?_v4`, backend.NVIDIA, "a100", 80, map[int]float64{96: 8, 112: 8, 120: 8}),
		series(`ND#asr?f?(?:_A100)?(?:_flex)?_v4`, backend.NVIDIA, "a100", 40, map[int]float64{96: 8, 112: 8, 120: 8}),
		series(`NCC?#adi?s_H100_v5`, backend.NVIDIA, "h100", 94, map[int]float64{40: 1, 80: 2}),
		series(`ND#isr?f?(?:_noIB|_flex)?_H100_v5`, backend.NVIDIA, "h100", 80, map[int]float64{96: 8}),
		series(`ND#isr?f?(?:_noIB|_flex)?_H200_v5`, backend.NVIDIA, "h200", 141, map[int]float64{96: 8}),
		series(`ND#isr?f?(?:_NDR)?_GB200_v6`, backend.NVIDIA, "gb200", 192, map[int]float64{128: 4}),
		series(`ND#isr?f?(?:_NDR)?_GB300_v6`, backend.NVIDIA, "gb300", 288, map[int]float64{128: 4}),
		series(`NC#[lm]?ds_xl_RTXPRO6000BSE_v6`, backend.NVIDIA, "rtx-pro-6000", 96, map[int]float64{
			16: 1. / 4, 24: 1. / 4, 32: 1. / 4, 36: 1. / 4, 64: 1. / 2, 72: 1. / 2, 128: 1, 144: 1, 288: 2,
		}),
		series(`ND#isr?_MI300X_v5`, backend.AMD, "mi300x", 192, map[int]float64{96: 8}),
		series(`NV#adm?s_V710_v5`, backend.AMD, "v710", 24, map[int]float64{4: 1. / 6, 8: 1. / 3, 12: 1. / 2, 24: 1, 28: 1}),
		series(`NG#adm?s_V620_v1`, backend.AMD, "v620", 32, map[int]float64{8: 1. / 4, 16: 1. / 2, 32: 1}),
		series(`NV#as_v4`, backend.AMD, GPUMI25, 16, map[int]float64{4: 1. / 8, 8: 1. / 4, 16: 1. / 2, 32: 1}),
	}
	// notGPUSize matches the sizes with FPGAs or video encoders.
	notGPUSize = regexp.MustCompile(`(?i)^Standard_N[PM]\d`)
	amdModel   = regexp.MustCompile(`(?i)_(MI\d+[A-Z]?|V[67]\d0)_`)
)

// GPUOf returns the GPUs of a size. reported is the SKUs API's count. A size that matches no series gets that count, and no model.
func GPUOf(size string, reported int64) backend.GPU {
	for _, s := range allSeries {
		match := s.pattern.FindStringSubmatch(size)
		if match == nil {
			continue
		}
		number, _ := strconv.Atoi(match[1])
		if cards, ok := s.cards[number]; ok {
			return backend.GPU{
				Count:        int64(max(cards, 1)),
				Manufacturer: s.manufacturer,
				Name:         s.model,
				MemoryMiB:    int64(s.cardGiB*1024*min(cards, 1) + 0.5),
				Fractional:   cards < 1,
			}
		}
		if reported > 0 {
			return s.unlisted(number, reported)
		}
	}
	if reported == 0 || notGPUSize.MatchString(size) {
		return backend.GPU{}
	}
	return backend.GPU{Count: reported, Manufacturer: manufacturerOf(size)}
}

// unlisted describes a size that matches the series but is missing from s.cards. The size is assumed to have the reported number of whole cards, unless
// a larger size of the series has only part of a card.
func (s gpuSeries) unlisted(number int, reported int64) backend.GPU {
	gpu := backend.GPU{Count: reported, Manufacturer: s.manufacturer, Name: s.model, MemoryMiB: int64(s.cardGiB * 1024)}
	for other, cards := range s.cards {
		if other > number && cards < 1 {
			gpu.Fractional, gpu.MemoryMiB = true, 0
		}
	}
	return gpu
}

// manufacturerOf infers the maker from the name of a size that has GPUs.
func manufacturerOf(size string) string {
	if amdModel.MatchString(size) {
		return backend.AMD
	}
	return backend.NVIDIA
}
