package aks

import (
	"compress/gzip"
	"encoding/csv"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func recordingPath(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("JOINER_RECORDINGS")
	if dir == "" {
		t.Skip("set JOINER_RECORDINGS to the folder of recorded Azure responses")
	}
	return filepath.Join(dir, name)
}

func recording(t *testing.T, name string) string {
	t.Helper()
	file, err := os.Open(recordingPath(t, name))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(name, ".gz") {
		text = lo.Must(gzip.NewReader(file))
	}
	return string(lo.Must(io.ReadAll(text)))
}

func recordedRows(t *testing.T, name string) []map[string]string {
	t.Helper()
	lines := lo.Must(csv.NewReader(strings.NewReader(recording(t, name))).ReadAll())
	return lo.Map(lines[1:], func(cells []string, _ int) map[string]string {
		return lo.SliceToMap(lo.Zip2(lines[0], cells), lo.Tuple2[string, string].Unpack)
	})
}

func number(text string) float64 { return lo.Must(strconv.ParseFloat(text, 64)) }

// loaded returns a rig whose emulator serves the given files.
func loaded(t *testing.T, skus, prices string) *rig {
	t.Helper()
	catalog, err := azuresim.LoadCatalog(recordingPath(t, skus), recordingPath(t, prices))
	if err != nil {
		t.Fatal(err)
	}
	r := newColdRig(t, catalog)
	r.refresh()
	return r
}

func zonesOf(s backend.Size) []string {
	return lo.FilterMap(s.Offerings, func(o backend.Offering, _ int) (string, bool) { return o.Zone, o.CapacityType == onDemand })
}

func TestRecordedSKUs(t *testing.T) {
	t.Parallel()
	type size struct {
		Arch                   string
		CPUs, Billed, MiB, GPU int64
		// Zones lists the zone numbers. The final 0 stands for the offering without a zone.
		Zones        string
		Spot, Usable bool
	}
	for _, tc := range []struct {
		file, region                   string
		sizes, restricted, gpus, zones int
		want                           map[string]size
	}{
		// Three of the 41 sizes that report GPUs have FPGAs.
		{"skus-eastus-2020.json.gz", "eastus", 377, 62, 38, 637, map[string]size{
			"D2s_v3":     {"amd64", 2, 2, 8192, 0, "1230", true, true},
			"E4-2s_v3":   {"amd64", 2, 4, 32768, 0, "1230", true, true},
			"M8-2ms":     {"amd64", 2, 8, 224000, 0, "130", true, true},
			"HB120rs_v2": {"amd64", 120, 120, 480000, 0, "30", true, true},
			"NC6":        {"amd64", 6, 6, 57344, 1, "0", true, true},
			"NC24rs_v3":  {"amd64", 24, 24, 458752, 4, "0", true, true},
			"ND40rs_v2":  {"amd64", 40, 40, 688128, 8, "0", true, false},
		}},
		{"skus-southcentralus-2025-sample.json", "southcentralus", 20, 0, 3, 49, map[string]size{
			"A0":              {"amd64", 1, 1, 768, 0, "0", false, false},
			"B20ms":           {"amd64", 20, 20, 81920, 0, "1230", false, true},
			"D16plds_v5":      {"arm64", 16, 16, 32768, 0, "1230", true, true},
			"M8-2ms":          {"amd64", 2, 8, 224000, 0, "230", true, true},
			"NC16as_T4_v3":    {"amd64", 16, 16, 112640, 1, "1230", true, true},
			"NC24ads_A100_v4": {"amd64", 24, 24, 225280, 1, "130", true, true},
			"NC6s_v3":         {"amd64", 6, 6, 114688, 1, "0", true, true},
		}},
		{"skus-westcentralus-2024-sample.json", "westcentralus", 12, 1, 0, 0, map[string]size{
			"B1s":        {"amd64", 1, 1, 1024, 0, "0", false, false},
			"D16plds_v5": {"arm64", 16, 16, 32768, 0, "0", true, true},
		}},
	} {
		t.Run(tc.file, func(t *testing.T) {
			t.Parallel()
			body := recording(t, tc.file)
			r := newColdRig(t, azuresim.Catalog{})
			r.route(listSKUs, reply(http.StatusOK, body))
			r.edit(getCluster, func(c object) { c["location"] = tc.region })
			_ = r.tryRefresh() // The emulator has no prices or quota for other regions.
			sizes := r.Inspect(r.class).Sizes
			equal(t, "sizes, restricted, with GPUs, zones", []int{
				len(sizes),
				lo.CountBy(sizes, func(s backend.Size) bool { return strings.Contains(s.Unusable, "subscription") }),
				lo.CountBy(sizes, func(s backend.Size) bool { return s.GPU.Count > 0 }),
				lo.SumBy(sizes, func(s backend.Size) int { return len(zonesOf(s)) - 1 }),
			}, []int{tc.sizes, tc.restricted, tc.gpus, tc.zones})
			for name, want := range tc.want {
				s := r.size("Standard_" + name)
				equal(t, name, size{
					s.Arch, s.CPUs, s.Offerings[0].Draws[1].Amount, s.MemoryMiB, s.GPU.Count,
					strings.ReplaceAll(strings.Join(zonesOf(s), ""), tc.region+"-", ""),
					lo.LastOrEmpty(s.Offerings).CapacityType == spot, s.Unusable == "",
				}, want)
			}
		})
	}
}

func TestRecordedGPUs(t *testing.T) {
	rows := recordedRows(t, "gpu-sizes.csv")
	equal(t, "rows", len(rows), 63)
	for _, row := range rows {
		var want backend.GPU
		if row["vendor"] != "none" {
			want = backend.GPU{
				Count: int64(number(row["count"])), Manufacturer: row["vendor"], Name: strings.ToLower(strings.ReplaceAll(row["model"], " ", "-")),
				MemoryMiB: int64(number(row["memory_gb_per_gpu"]) * 1024), Fractional: row["share_of_gpu"] != "1",
			}
		}
		equal(t, row["size"], catalog.GPUOf(row["size"], int64(number("0"+row["gpus_reported"]))), want)
	}
}

func TestRecordedSizeAndPriceLists(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"prices-southcentralus-2026.csv", "prices-eastus-2026.csv"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			r := loaded(t, "vm-sizes-2026.csv", file)
			sizes := lo.KeyBy(r.Inspect(r.class).Sizes, func(s backend.Size) string { return s.Name })
			equal(t, "sizes", len(sizes), 1370)
			prices := lo.SliceToMap(recordedRows(t, file), func(row map[string]string) (string, float64) {
				return strings.ToLower(row["size"]), number(row["usd_per_hour"])
			})
			gpus := lo.KeyBy(recordedRows(t, "gpu-sizes.csv"), func(row map[string]string) string { return row["size"] })
			for _, row := range recordedRows(t, "vm-sizes-2026.csv") {
				name := row["size"]
				s := sizes[name]
				equal(t, name+" arch", s.Arch, row["architecture"])
				equal(t, name+" billed CPUs, memory, GPUs, price",
					[]float64{float64(s.Offerings[0].Draws[1].Amount), float64(s.MemoryMiB), float64(s.GPU.Count), s.Offerings[0].Price},
					[]float64{number(row["vcpus"]), number(row["memory_mib"]), number("0" + gpus[name]["count"]), prices[strings.ToLower(name)]})
			}
			equal(t, "zero prices kept", lo.Count(lo.Values(r.prices.get().value.OnDemand), 0), 0)
			req := r.request("a", "Standard_NC24ads_A100_v4", "0", onDemand)
			checkPrediction(t, req, r.vm(r.run(req)))
		})
	}
}

func TestRecordedUsages(t *testing.T) {
	t.Parallel()
	body := recording(t, "usages-westus-2020.json")
	r := newColdRig(t, azuresim.Catalog{})
	r.route(listUsages, reply(http.StatusOK, body))
	r.refresh()
	quotas := r.Inspect(r.class).Quotas
	equal(t, "rows", len(quotas), 81)
	for name, limit := range map[string]int64{"cores": 100, "lowprioritycores": 100, "standardncfamily": 48, "standardncsv3family": 0} {
		q, ok := quotas[name]
		equal(t, name, []any{ok, q.Used, q.Limit}, []any{true, int64(0), limit})
	}
	// The T4 family has spaces in its name, and a limit of 0.
	r.wantError("on demand", errOf(r.Launch(t.Context(), r.request("a", t4, zone2, onDemand))), "capacity QuotaExceeded")
	equal(t, "writes", r.sim.Calls().Writes, 0)
	r.wantError("spot", errOf(r.Launch(t.Context(), r.request("b", t4, zone2, spot))), "none")
}

// wantPrices serves a page unfiltered, and checks the on-demand and spot prices that come of it.
func wantPrices(t *testing.T, page string, want map[string][2]float64) catalog.PriceList {
	t.Helper()
	r := newColdRig(t, azuresim.Catalog{})
	r.route(listPrices, reply(http.StatusOK, page))
	prices, err := r.prices.refresh(t.Context())
	r.must(err)
	for size, want := range want {
		key := strings.ToLower("Standard_" + size)
		equal(t, size, [2]float64{prices.OnDemand[key], prices.Spot[key]}, want)
	}
	return prices
}

func TestRecordedRetailPrices(t *testing.T) {
	t.Parallel()
	t.Run("eastus", func(t *testing.T) {
		wantPrices(t, recording(t, "retail-prices-page-eastus-2026.json"), map[string][2]float64{"D2s_v3": {0.096, 0.018816}})
	})
	t.Run("francecentral", func(t *testing.T) {
		prices := wantPrices(t, recording(t, "retail-prices-francecentral-2021.json.gz"), map[string][2]float64{
			"D2s_v3": {0.112, 0.024696}, "E4s_v3": {0.312, 0.068921}, "NC6s_v3": {3.58, 0.761108},
		})
		equal(t, "B1s, which also has a free row", prices.OnDemand["standard_b1s"], 0.0118)
		equal(t, "a size spelled with a space is priced", prices.OnDemand["standard_e4as_v5"] > 0, true)
		equal(t, "prices of whole reservations", lo.PickBy(prices.OnDemand, func(_ string, usd float64) bool { return usd > 200 }), nil)
	})
	t.Run("westeurope", func(t *testing.T) {
		// The file has no armSkuName, and its meters spell a size with spaces, underscores or neither.
		squash := strings.NewReplacer("Standard_", "", " Spot", "", " Low Priority", "", "_", "", " ", "").Replace
		names := map[string]string{"H16": "Standard_H16"}
		for _, row := range append(recordedRows(t, "vm-sizes-2026.csv"), recordedRows(t, "gpu-sizes.csv")...) {
			names[squash(row["size"])] = row["size"]
		}
		items := lo.Map(recordedRows(t, "retail-prices-westeurope-2026.csv.gz"), func(row map[string]string, _ int) object {
			return object{
				"type": row["type"], "productName": row["productName"], "skuName": row["skuName"],
				"armSkuName": names[squash(row["skuName"])], "retailPrice": number(row["retailPrice"]),
			}
		})
		want := map[string][2]float64{
			"NCC40ads_H100_v5": {8.90, 1.64472}, "ND96isr_H100_v5": {127.816, 23.620397}, "NC24ads_A100_v4": {4.775, 1.097295},
			"NC4as_T4_v3": {0.658, 0.457113}, "D2s_v5": {0.115, 0.021252}, "E2ds_v5": {0.173, 0.03197},
			// A promotional price of 1.241 has the same meter name, and must not be chosen.
			"H16": {2.065, 0.381612},
		}
		prices := wantPrices(t, encode(object{"Items": items}), want)

		// No other product's row may win for any size.
		linux := lo.Filter(items, func(item object, _ int) bool {
			product := item["productName"].(string)
			return !strings.Contains(product, "Win") && !strings.Contains(product, "Cloud") && !strings.Contains(product, "Dedicated")
		})
		equal(t, "prices without the other products", wantPrices(t, encode(object{"Items": linux}), want), prices)
	})
}
