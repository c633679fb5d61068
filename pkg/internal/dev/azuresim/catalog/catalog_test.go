package catalog_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

const (
	sizesCSV  = "size,family,vcpus,memory_mib,gpus_reported,architecture\nStandard_E8-2s_v5,e,8,65536,0,amd64\nStandard_ND96is_MI300X_v5,n,96,1894400,0,amd64\n"
	pricesCSV = "size,usd_per_hour\nStandard_D2s_v5,0.096\n"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, skus, prices string) catalog.Catalog {
	t.Helper()
	c, err := catalog.Load(skus, prices)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func summary(p catalog.Price) string {
	return p.Size() + " " + p.Field("armRegionName") + " " + p.Field("retailPrice")
}

func TestSpellingsOfATable(t *testing.T) {
	utf16 := func(bom unicode.BOMPolicy) func(string) string {
		return func(s string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(s)
			return encoded
		}
	}
	for name, respell := range map[string]func(string) string{
		"plain":            strings.Clone,
		"byte-order mark":  func(s string) string { return "\ufeff" + s },
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"CR":               strings.NewReplacer("\n", "\r").Replace,
		"UTF-16":           utf16(unicode.UseBOM),
		"unmarked UTF-16":  utf16(unicode.IgnoreBOM),
		"semicolons":       strings.NewReplacer(",", ";", ".", ",").Replace,
		"tabs":             strings.NewReplacer(",", "\t").Replace,
		"blank rows":       strings.NewReplacer("\n", "\n,,\n\n").Replace,
		"spaces":           strings.NewReplacer(",", " , ").Replace,
		"title":            func(s string) string { return "Our export\n\n" + s },
		"header in titles": strings.NewReplacer("usd_per_hour", "USD per hour", "memory_mib", "Memory MiB").Replace,
		"gzip": func(s string) string {
			var b bytes.Buffer
			w := gzip.NewWriter(&b)
			_, _ = w.Write([]byte(s))
			_ = w.Close()
			return b.String()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := load(t, write(t, respell(sizesCSV)), write(t, respell(pricesCSV)))
			constrained, amd := c.SKUs[0].Size, c.SKUs[1].Size
			got := fmt.Sprintln(len(c.SKUs), constrained.CPUs, constrained.QuotaCPUs, constrained.MemoryMiB, constrained.Zones,
				amd.GPUs.Vendor, amd.GPUs.Count, summary(c.Prices[0]))
			if want := "2 2 8 65536 [1 2 3] amd 8 Standard_D2s_v5 eastus 0.096\n"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestFormsOfPrices(t *testing.T) {
	const row = `{"armSkuName":"Standard_D2 v3","armRegionName":"westeurope","retailPrice":0.12}`
	for name, content := range map[string]string{
		"page":       `{"BillingCurrency":"USD","Items":[` + row + `],"NextPageLink":null}`,
		"lower case": `{"items":[` + row + `]}`,
		"array":      `[` + row + `]`,
		"table":      "armRegionName,productName,skuName,retailPrice\nwesteurope,Virtual Machines Dv3 Series,D2 v3 Spot,0.12\n",
	} {
		t.Run(name, func(t *testing.T) {
			prices := load(t, "", write(t, content)).Prices
			if want := "Standard_D2_v3 eastus 0.12"; len(prices) != 1 || summary(prices[0]) != want {
				t.Errorf("got %s, want one row: %s", prices, want)
			}
		})
	}
}

func TestBrokenFiles(t *testing.T) {
	for _, tc := range []struct{ skus, prices, want string }{
		{skus: " \n", want: "the file is empty"},
		{skus: "\x1f\x8bnot gzip", want: "broken gzip"},
		{skus: "\n" + pricesCSV, want: `line 2 is "size,usd_per_hour", want JSON or a CSV header with the columns size,family`},
		{skus: sizesCSV + "Standard_X,x,two,1,0,amd64\n", want: `line 4: vcpus is "two"`},
		{skus: sizesCSV + "Standard_X,x,2,16.000,0,amd64\n", want: `line 4: memory_mib is "16.000"`},
		{skus: sizesCSV + "Standard_X,x,2,1,0,sparc\n", want: `line 4: architecture is "sparc"`},
		{skus: "{\"value\": [\n{oops}]}", want: "line 2: invalid character 'o'"},
		{skus: `{"value": [`, want: "line 1: unexpected end"},
		{skus: `{"Items": []}`, want: `the array "value"`},
		{skus: `{"value": []}`, want: "no rows"},
		{skus: `[{"resourceType":"disks"}]`, want: `"virtualMachines"`},
		{skus: "[\n\n" + `{"resourceType":"virtualMachines","name":"X","locations":["a"],"capabilities":[{"name":"vCPUs","value":"many"}]}]`,
			want: `line 3: size X: capability vCPUs is "many"`},
		{prices: pricesCSV + "Standard_X,NaN\n", want: `line 3: usd_per_hour is "NaN"`},
		{prices: pricesCSV + "Standard_X,-1\n", want: `line 3: usd_per_hour is "-1"`},
		{prices: pricesCSV + "Standard_X,\"1,234\"\n", want: `line 3: usd_per_hour is "1,234"`},
		{prices: pricesCSV + "Standard_X,0,5\n", want: `line 3: "Standard_X,0,5" has 3 values`},
		{prices: pricesCSV + "standard_d2s_v5,1\n", want: "already on line 2"},
		{prices: "{\"Items\":[\n{\"retailPrice\":\"free\"}]}", want: `line 2: retailPrice is "free"`},
	} {
		t.Run(tc.want, func(t *testing.T) {
			path := write(t, tc.skus+tc.prices)
			skus, prices := path, ""
			if tc.skus == "" {
				skus, prices = "", path
			}
			_, err := catalog.Load(skus, prices)
			if err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("error = %v, want the path and %q", err, tc.want)
			}
		})
	}
}

func TestFilter(t *testing.T) {
	row := load(t, "", write(t, pricesCSV)).Prices[0]
	for text, want := range map[string]string{
		"":                           "true",
		"priceType eq 'Consumption'": "true",
		"priceType eq 'consumption'": "false",
		"skuName ne 'it''s'":         "true",
		"contains(armSkuName, 'D2s') and endswith(skuName,'Spot')":     "false",
		"skuName eq 'a' and skuName eq 'b' or startswith(type, 'C')":   "true",
		"skuName eq 'a' and (skuName eq 'b' or startswith(type, 'C'))": "false",
		"colour eq 'red'":    "error",
		"skuName eq a":       "error",
		"skuName eq 'a":      "error",
		"(skuName eq 'a'":    "error",
		"skuName eq 'a' and": "error",
		"skuName eq 'a' 'b'": "error",
	} {
		got := "error"
		if filter, err := catalog.ParseFilter(text); err == nil {
			got = fmt.Sprint(filter(row))
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestBuiltin(t *testing.T) {
	c := catalog.Builtin()
	for _, size := range c.Sizes() {
		if !slices.ContainsFunc(c.Prices, func(p catalog.Price) bool { return p.Size() == size.Name }) {
			t.Errorf("%s has no price", size.Name)
		}
		if hasGPUs := size.GPUs.Count > 0; hasGPUs != strings.HasPrefix(size.Name, "Standard_N") {
			t.Errorf("%s has %d GPUs", size.Name, size.GPUs.Count)
		}
		if zoneless := len(size.Zones) == 0; zoneless != (size.Name == "Standard_NC6s_v3") {
			t.Errorf("%s has the zones %v", size.Name, size.Zones)
		}
	}
}

func TestRecordedFiles(t *testing.T) {
	dir := os.Getenv("JOINER_RECORDINGS")
	if dir == "" {
		t.Skip("set JOINER_RECORDINGS to the folder of recorded Azure responses")
	}
	for _, tc := range []struct {
		skus, prices, region string
		sizes, rows          int
	}{
		{"skus-eastus-2020.json.gz", "retail-prices-francecentral-2021.json.gz", "eastus", 377, 4436},
		{"skus-southcentralus-2025-sample.json", "retail-prices-westeurope-2026.csv.gz", "southcentralus", 20, 8667},
		{"skus-westcentralus-2024-sample.json", "retail-prices-page-eastus-2026.json", "westcentralus", 12, 9},
		{"vm-sizes-2026.csv", "prices-southcentralus-2026.csv", "eastus", 1370, 2 * 1567},
		{"vm-sizes-2026.csv", "prices-eastus-2026.csv", "eastus", 1370, 2 * 1719},
	} {
		t.Run(tc.prices, func(t *testing.T) {
			c := load(t, filepath.Join(dir, tc.skus), filepath.Join(dir, tc.prices))
			rows := slices.DeleteFunc(c.Prices, func(p catalog.Price) bool { return p.Field("armRegionName") != tc.region })
			if c.Region != tc.region || len(c.Sizes()) != tc.sizes || len(rows) != tc.rows {
				t.Errorf("got %s with %d sizes and %d prices, want %+v", c.Region, len(c.Sizes()), len(rows), tc)
			}
		})
	}
}
