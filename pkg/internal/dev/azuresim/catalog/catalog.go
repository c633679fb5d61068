// Package catalog holds what the emulator sells: the sizes of one region and their prices, built in or read from
// recorded responses and CSV files. It may import no other package of this module.
package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const defaultRegion = "eastus"

// Catalog is a region's Resource SKUs and Retail Prices. It is never changed
// once built, so emulators may share one.
type Catalog struct {
	Region string
	SKUs   []SKU
	Prices []Price
}

// Load reads sizes and prices from files, and tells JSON from CSV by the content. For an empty path it keeps the
// built-in sizes or prices. The catalog's region is the region of the sizes.
func Load(skusPath, pricesPath string) (Catalog, error) {
	c := Builtin()
	var err error
	if skusPath != "" {
		if c.SKUs, err = readFile(skusPath, skusFromJSON, skusFromCSV); err != nil {
			return Catalog{}, err
		}
		if c.Region, err = regionOf(c.SKUs); err != nil {
			return Catalog{}, fmt.Errorf("%s: %w", skusPath, err)
		}
	}
	if pricesPath != "" {
		if c.Prices, err = readFile(pricesPath, pricesFromJSON, pricesFromCSV); err != nil {
			return Catalog{}, err
		}
	}
	relabelPrices(c.Region, c.Prices)
	return c, nil
}

// Sizes returns the VM sizes listed in the region, by lower-case name.
func (c Catalog) Sizes() map[string]*Size {
	sizes := map[string]*Size{}
	for _, sku := range c.SKUs {
		if sku.Size != nil && sku.In(c.Region) {
			sizes[strings.ToLower(sku.Size.Name)] = sku.Size
		}
	}
	return sizes
}

// regionOf returns the region with the most sizes, because an unfiltered SKUs response lists many regions.
func regionOf(skus []SKU) (string, error) {
	counts := map[string]int{}
	for _, sku := range skus {
		if sku.Size != nil {
			counts[strings.ToLower(sku.Locations[0])]++
		}
	}
	if len(counts) == 0 {
		return "", errors.New(`no entry has the resourceType "virtualMachines"`)
	}
	return mostCommon(counts), nil
}

// relabelPrices makes prices that were recorded in another region apply to this one, unless it has prices of its
// own. It relabels only the most common region, or each size would end up with several prices.
func relabelPrices(region string, prices []Price) {
	counts := map[string]int{}
	for _, p := range prices {
		counts[p.Field("armRegionName")]++
	}
	if len(counts) == 0 || counts[region] > 0 {
		return
	}
	from := mostCommon(counts)
	for _, p := range prices {
		if p.Field("armRegionName") == from {
			p["armRegionName"] = encode(region)
		}
	}
}

func mostCommon(counts map[string]int) string {
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int {
		return cmp.Compare(counts[a], counts[b])
	})
}

// encode marshals a value that is known to be marshallable.
func encode[T any](v T) json.RawMessage {
	raw, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return raw
}
