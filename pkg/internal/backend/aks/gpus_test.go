package aks

import (
	"regexp"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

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
	equal(t, "sizes without a model", lo.Filter(sizes, func(size string, _ int) bool { return catalog.GPUOf(size, 1).Name == "" }), nil)
}
