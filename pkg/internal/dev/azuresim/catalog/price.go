package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
)

// Price is one row of the Retail Prices response, with whatever fields were recorded.
type Price map[string]json.RawMessage

// Field returns a field as text, and "" if the row lacks it.
func (p Price) Field(name string) string {
	var text string
	if err := json.Unmarshal(p[name], &text); err != nil {
		return string(p[name])
	}
	return text
}

// Size returns the name of the size. Some old rows have a space for an underscore.
func (p Price) Size() string { return strings.ReplaceAll(p.Field("armSkuName"), " ", "_") }

func parsePrice(raw json.RawMessage) (Price, error) {
	var p Price
	if err := json.Unmarshal(raw, &p); err != nil {
		return nil, err
	}
	if p["retailPrice"] == nil {
		return nil, errors.New(`not a Retail Prices row: it has no "retailPrice"`)
	}
	if _, ok := amount(string(p["retailPrice"])); !ok {
		return nil, fmt.Errorf("retailPrice is %s, want a number", p["retailPrice"])
	}
	return p, nil
}

const (
	consumption = "Consumption"
	spot        = " Spot"
	lowPriority = " Low Priority"
)

// meter has the fields in which price rows differ. Its method price adds the fields that all rows share.
type meter struct {
	size, product, sku, kind string
	usd                      float64
}

func (m meter) price() Price {
	usd := encode(math.Round(m.usd*1e6) / 1e6)
	return Price{
		"currencyCode":         encode("USD"),
		"tierMinimumUnits":     encode(0),
		"retailPrice":          usd,
		"unitPrice":            usd,
		"armRegionName":        encode(defaultRegion),
		"meterName":            encode(m.sku),
		"productName":          encode(m.product),
		"skuName":              encode(m.sku),
		"serviceName":          encode("Virtual Machines"),
		"serviceFamily":        encode("Compute"),
		"unitOfMeasure":        encode("1 Hour"),
		"type":                 encode(m.kind),
		"isPrimaryMeterRegion": encode(true),
		"armSkuName":           encode(m.size),
	}
}

// linuxPrices returns a size's on-demand row, and a spot row at a made-up 30% of it.
func linuxPrices(size string, usd float64) []Price {
	return []Price{
		meter{size, productOf(size), size, consumption, usd}.price(),
		meter{size, productOf(size), size + spot, consumption, usd * 0.3}.price(),
	}
}

// withDecoyPrices surrounds a size's Linux prices with rows that a client must ignore, so that a client that takes
// the first, last, lowest or highest row gets a wrong price.
func withDecoyPrices(size string, usd float64) []Price {
	product := productOf(size)
	rows := []Price{
		meter{size, product + " Windows", size, consumption, usd * 1.9}.price(),
		meter{size, product + " Windows", size + spot, consumption, usd * 0.57}.price(),
	}
	return append(append(rows, linuxPrices(size, usd)...),
		meter{size, product, size + lowPriority, consumption, usd * 0.2}.price(),
		meter{size, product + " Win", size, consumption, usd * 1.8}.price(),
		meter{size, product + " Win", size + spot, consumption, usd * 0.54}.price(),
		meter{size, product, size, "Reservation", usd * 0.6 * 24 * 365}.price(),
	)
}

var digits = regexp.MustCompile(`\d`)

// productOf names the series: Standard_D4s_v5 is in "Virtual Machines Dsv5 Series".
func productOf(size string) string {
	head, tail, _ := strings.Cut(strings.TrimPrefix(size, "Standard_"), "_")
	return "Virtual Machines " + digits.ReplaceAllString(head, "") + strings.ReplaceAll(tail, "_", "") + " Series"
}

// sizeOfMeter guesses the armSkuName that a table left out: "D2 v3 Spot" is Standard_D2_v3.
func sizeOfMeter(product, sku string) string {
	name := strings.TrimSuffix(strings.TrimSuffix(sku, spot), lowPriority)
	name = strings.ReplaceAll(name, " ", "_")
	switch {
	case strings.HasPrefix(name, "Standard_"), strings.HasPrefix(name, "Basic_"):
		return name
	case strings.Contains(product, "Basic"):
		return "Basic_" + name
	default:
		return "Standard_" + name
	}
}
