package azuresim_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// capabilities lists a region's SKUs by name.
func (e *env) capabilities(region string) map[string]map[string]string {
	client := must(armcompute.NewResourceSKUsClient(sub, e.credential, e.options("")))
	pager := client.NewListPager(&armcompute.ResourceSKUsClientListOptions{Filter: new("location eq '" + region + "'")})
	skus := map[string]map[string]string{}
	for _, sku := range must(pager.NextPage(e.Context())).Value {
		skus[*sku.Name] = map[string]string{}
		for _, c := range sku.Capabilities {
			skus[*sku.Name][*c.Name] = *c.Value
		}
	}
	return skus
}

func (e *env) usage(name string) (used, limit int) {
	client := must(armcompute.NewUsageClient(sub, e.credential, e.options("")))
	for _, u := range must(client.NewListPager(e.sim.Region(), nil).NextPage(e.Context())).Value {
		if *u.Name.Value == name {
			return int(*u.CurrentValue), int(*u.Limit)
		}
	}
	e.Fatalf("no usage is named %s", name)
	return 0, 0
}

func (e *env) restart(vm azuresim.VM) (*runtime.Poller[armcompute.VirtualMachineScaleSetVMsClientRestartResponse], error) {
	parts := strings.Split(strings.TrimPrefix(vm.ProviderID, "azure:///"), "/")
	client := must(armcompute.NewVirtualMachineScaleSetVMsClient(sub, e.credential, e.options("")))
	return client.BeginRestart(e.Context(), parts[3], parts[7], parts[9], nil)
}

type priceRow struct {
	ArmSkuName, SkuName, ProductName string
	RetailPrice                      float64
}

// prices follows every page.
func (e *env) prices(filter string) (rows []priceRow, pages int) {
	for next := azuresim.PricesPath + "?$filter=" + url.QueryEscape(filter); next != ""; pages++ {
		page := decode[struct {
			Items        []priceRow
			NextPageLink string
		}](e.send("GET", next, "", "Authorization", "").body)
		rows, next = append(rows, page.Items...), page.NextPageLink
	}
	return rows, pages
}

func TestSKUs(t *testing.T) {
	const h100 = "Standard_ND96isr_H100_v5"
	e := newEnv(t)
	equal(t, "GPUs", e.capabilities("EastUS")[h100]["GPUs"], "8")
	equal(t, "another region's sizes", len(e.capabilities("westus")), 0)

	e.inject("gpu-count size=" + h100 + " count=12")
	equal(t, "misreported GPUs", e.capabilities("eastus")[h100]["GPUs"], "12")
	e.apply("a", sized(h100))
	equal(t, "true GPUs", gpus(e.vm("a")), 8)

	e.inject("drop-size size=" + h100)
	equal(t, "dropped size", e.capabilities("eastus")[h100], nil)
	e.fails(e.tryPut("b", sized(h100)), 400, "VMSizeNotSupported")
	equal(t, "tags of a pool of that size", len(e.apply("a", sized(h100, `"tags":{"a":"b"}`)).Tags), 1)

	e.sim.Clear()
	equal(t, "GPUs once cleared", e.capabilities("eastus")[h100]["GPUs"], "8")
}

func TestQuota(t *testing.T) {
	const spot = `"scaleSetPriority":"Spot"`
	for _, tc := range []struct {
		fault, name, counted, exempt, code, fragment string
		limit                                        int
	}{
		{"quota size=" + t4 + " limit=8", "Standard NCASv3_T4 Family", sized(t4), sized(t4, spot),
			"ErrCode_InsufficientVCPUQuota", "for family Standard NCASv3_T4 Family", 8},
		// The system pool already uses four of these vCPUs.
		{"quota total=cores limit=12", "cores", sized(t4), sized(t4, spot), "ErrCode_InsufficientVCPUQuota", "regional vcpu quota", 12},
		{"quota total=lowPriorityCores limit=8", "lowPriorityCores", sized(t4, spot), sized(t4), "OperationNotAllowed", "LowPriorityCores", 8},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e := newEnv(t)
			e.inject(tc.fault)
			e.apply("a", tc.counted)
			must(e.put("booting", tc.counted))
			used, limit := e.usage(tc.name)
			equal(t, "used and limit", []int{used, limit}, []int{tc.limit, tc.limit})
			e.fails(e.tryPut("b", tc.counted), 400, tc.code, tc.fragment)
			e.fails(e.tryPut("a", `{"count":2}`), 400, tc.code, tc.fragment)
			equal(t, "the other capacity type", e.tryPut("c", tc.exempt), nil)
			equal(t, "delete", finish(e, must(e.remove("a"))), nil)
			equal(t, "put after a delete", e.tryPut("b", tc.counted), nil)
			e.sim.Clear()
			equal(t, "put once cleared", e.tryPut("d", tc.counted), nil)
		})
	}
}

func TestRestart(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(t4))
	before := e.vm("a")
	e.inject("condition node=" + before.NodeName + " type=XIDErrors status=True")
	e.inject("condition node=" + before.NodeName + " type=GPUMissing status=True sticky=true")

	poller := must(e.restart(before))
	equal(t, "ready while restarting", e.vm("a").Ready, false)
	e.clock.Step(2 * time.Second)
	equal(t, "ready", e.vm("a").Ready, true)
	equal(t, "same boot", e.vm("a").BootID == before.BootID, false)
	equal(t, "conditions", conditions(e.vm("a")), "GPUMissing=True")
	equal(t, "restart", finish(e, poller), nil)
	equal(t, "restarts", e.sim.Calls().Restarts, 1)

	e.inject("restart-fails")
	before = e.vm("a")
	e.fails(finish(e, must(e.restart(before))), 200, "InternalExecutionError")
	equal(t, "boot after a failed restart", e.vm("a").BootID, before.BootID)

	e.inject("vanish node=" + before.NodeName)
	_, err := e.restart(before)
	e.fails(err, 404, "NotFound")
}

func TestPrices(t *testing.T) {
	e := newEnv(t)
	const filter = "serviceName eq 'Virtual Machines' and armRegionName eq 'eastus' and priceType eq 'Consumption' and armSkuName eq '" + d2 + "'"
	rows, _ := e.prices(filter)
	got := map[string]float64{}
	for _, row := range rows {
		got[strings.TrimPrefix(row.ProductName, "Virtual Machines Dsv5 ")+strings.TrimPrefix(row.SkuName, d2)] = row.RetailPrice
	}
	equal(t, "rows", got, map[string]float64{
		"Series": 0.096, "Series Spot": 0.0288, "Series Low Priority": 0.0192,
		"Series Windows": 0.1824, "Series Windows Spot": 0.05472, "Series Win": 0.1728, "Series Win Spot": 0.05184,
	})
	e.inject("no-price size=" + d2)
	rows, _ = e.prices(filter)
	equal(t, "rows of an unpriced size", len(rows), 0)
	for _, query := range []string{"$filter=colour+eq+'red'", "$skip=-1"} {
		equal(t, query, e.send("GET", azuresim.PricesPath+"?"+query, "").status, 400)
	}
	equal(t, "calls", e.sim.Calls(), azuresim.Calls{})
}

func TestPricePages(t *testing.T) {
	big := azuresim.BuiltinCatalog()
	once := len(big.Prices)
	for range 7 {
		big.Prices = append(big.Prices, big.Prices[:once]...)
	}
	rows, pages := newEnvWith(t, azuresim.Config{Catalog: big}).prices("armRegionName eq 'eastus'")
	equal(t, "rows", len(rows), 8*once)
	equal(t, "pages", pages, 3)
	equal(t, "the last copy", rows[7*once:], rows[:once])
}
