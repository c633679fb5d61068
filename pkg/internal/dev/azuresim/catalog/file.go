package catalog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readFile reads a file, and parses it as JSON or as CSV depending on its first character.
func readFile[T any](path string, fromJSON, fromCSV func([]byte) ([]T, error)) ([]T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := toUTF8(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	start := bytes.TrimSpace(text)
	if len(start) == 0 {
		return nil, fmt.Errorf("%s: the file is empty", path)
	}
	parse := fromCSV
	if start[0] == '{' || start[0] == '[' {
		parse = fromJSON
	}
	items, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(items) == 0 {
		return nil, fmt.Errorf("%s: the file has no rows", path)
	}
	return items, nil
}

// toUTF8 decompresses gzip, converts UTF-16, drops a byte-order mark, and turns CR LF and CR line ends into LF.
func toUTF8(data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		r, err := gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			data, err = io.ReadAll(r)
		}
		if err != nil {
			return nil, fmt.Errorf("broken gzip data: %w", err)
		}
	}
	// A file without a byte-order mark is UTF-16 if one byte of its first character is zero.
	fallback := unicode.UTF8
	switch {
	case len(data) > 1 && data[0] == 0:
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case len(data) > 1 && data[1] == 0:
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(fallback.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

func skusFromJSON(text []byte) ([]SKU, error) { return parseList(text, "value", parseSKU) }

func pricesFromJSON(text []byte) ([]Price, error) { return parseList(text, "Items", parsePrice) }

// parseList parses the elements of a JSON array. The array is either the whole text, as the Azure CLI prints it,
// or the value of key in any letter case. Errors name the line.
func parseList[T any](text []byte, key string, parse func(json.RawMessage) (T, error)) ([]T, error) {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, new(json.RawMessage)); errors.As(err, &syntax) {
		at := min(int(syntax.Offset), len(text))
		return nil, fmt.Errorf("line %d: %w, after %q", lineAt(text, at), err, text[max(0, at-30):at])
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	if !enterArray(dec, key) {
		return nil, fmt.Errorf("want an array, or an object with the array %q", key)
	}
	var items []T
	for dec.More() {
		var raw json.RawMessage
		if err := dec.Decode(&raw); err != nil {
			return nil, err
		}
		item, err := parse(raw)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", lineAt(text, int(dec.InputOffset())-len(raw)), err)
		}
		items = append(items, item)
	}
	return items, nil
}

// enterArray advances the decoder to the array's first element, and reports whether it found the array.
func enterArray(dec *json.Decoder, key string) bool {
	if first, _ := dec.Token(); first == json.Delim('[') {
		return true
	}
	for dec.More() {
		token, _ := dec.Token()
		if name, _ := token.(string); strings.EqualFold(name, key) {
			next, _ := dec.Token()
			return next == json.Delim('[')
		}
		if dec.Decode(new(json.RawMessage)) != nil {
			break
		}
	}
	return false
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

var (
	sizeColumns      = []string{"size", "family", "vcpus", "memory_mib", "gpus_reported", "architecture"}
	sizePriceColumns = []string{"size", "usd_per_hour"}
	retailColumns    = []string{"productName", "skuName", "retailPrice"}
)

func skusFromCSV(text []byte) ([]SKU, error) {
	t, err := readTable(text, sizeColumns)
	if err != nil {
		return nil, err
	}
	return collect(t, func(r *row) []SKU {
		o := sizeSummary{
			name: r.key("size"), family: r.required("family"),
			cpus: r.count("vcpus"), memoryMiB: r.count("memory_mib"), gpus: r.count("gpus_reported"),
		}
		arch := strings.ToLower(r.text("architecture"))
		if !slices.Contains([]string{"amd64", "x64", "arm64"}, arch) {
			r.fail("architecture", "amd64 or arm64")
		}
		o.arm = arch == "arm64"
		return []SKU{o.sku()}
	})
}

func pricesFromCSV(text []byte) ([]Price, error) {
	t, err := readTable(text, sizePriceColumns, retailColumns)
	if err != nil {
		return nil, err
	}
	if t.has(sizePriceColumns) {
		return collect(t, func(r *row) []Price { return linuxPrices(r.key("size"), r.money("usd_per_hour")) })
	}
	return collect(t, func(r *row) []Price {
		product, sku := r.required("productName"), r.required("skuName")
		p := meter{sizeOfMeter(product, sku), product, sku, consumption, r.money("retailPrice")}.price()
		for _, column := range []string{
			"armSkuName", "armRegionName", "currencyCode", "meterName", "serviceName", "skuId", "type", "unitOfMeasure",
		} {
			if value := r.text(column); value != "" {
				p[column] = encode(value)
			}
		}
		return []Price{p}
	})
}
