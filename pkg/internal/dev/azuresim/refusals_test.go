package azuresim_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

func TestUnsupportedCombinations(t *testing.T) {
	const (
		secureBoot = `"securityProfile":{"enableSecureBoot":true}`
		fips       = `"enableFIPS":true`
		azureLinux = `"osSKU":"AzureLinux"`
		noDriver   = `"gpuProfile":{"driver":"None"}`
		amd        = "Standard_ND96isr_MI300X_v5"
	)
	for _, tc := range []struct{ refused, accepted string }{
		{sized(t4, secureBoot), sized(t4, secureBoot, azureLinux)},
		{sized(t4, secureBoot, `"osSKU":"Ubuntu2404"`), sized(t4, secureBoot, noDriver)},
		{sized(d2, fips, secureBoot, azureLinux), sized(d2, fips, secureBoot)},
		{sized(d2, fips, `"osSKU":"Ubuntu2404"`), sized(d2, fips, azureLinux)},
		{sized(d2, `"osSKU":"Ubuntu2404"`, `"orchestratorVersion":"1.31"`), sized(d2, `"osSKU":"Ubuntu2404"`, `"orchestratorVersion":"1.32"`)},
		{sized(amd, noDriver, azureLinux), sized(amd, noDriver)},
		{sized(d2, `"maxPods":29`), sized(d2, `"maxPods":15`, `"count":2`)},
	} {
		t.Run(tc.refused, func(t *testing.T) {
			e := newEnv(t)
			err := e.tryPut("a", tc.refused)
			e.fails(err, 400, "InvalidParameter")
			equal(t, "names a size", strings.Contains(err.Error(), "Standard_"), false)
			equal(t, tc.accepted, e.tryPut("a", tc.accepted), nil)
		})
	}
}

func TestSoldOutByPlacement(t *testing.T) {
	zonal, regional := sized(t4, `"availabilityZones":["2"]`), sized(t4)
	for _, code := range []string{"AllocationFailed", "OverconstrainedAllocationRequest", "SkuNotAvailable"} {
		for placement, pools := range map[string][2]string{"zonal": {zonal, regional}, "regional": {regional, zonal}} {
			e := newEnv(t)
			e.inject("sold-out size=" + t4 + " placement=" + placement + " code=" + code)
			e.fails(finish(e, must(e.put("a", pools[0]))), 200, code)
			equal(t, "the other placement", *e.apply("b", pools[1]).ProvisioningState, "Succeeded")
		}
	}
}

func TestQuotaLag(t *testing.T) {
	e := newEnv(t)
	e.inject("quota-lag")
	e.inject("quota size=" + t4 + " limit=4")
	create := must(e.put("a", sized(t4)))
	during, _ := e.usage("Standard NCASv3_T4 Family")
	e.fails(e.tryPut("b", sized(t4)), 400, "ErrCode_InsufficientVCPUQuota")
	equal(t, "create", finish(e, create), nil)
	after, _ := e.usage("Standard NCASv3_T4 Family")
	equal(t, "usage", []int{during, after}, []int{0, 4})
}

func TestPriceThrottle(t *testing.T) {
	e := newEnv(t)
	e.inject("throttle only=prices retryAfter=60s pages=1 pageSize=5")
	for range 2 {
		equal(t, "rows", decode[struct{ Count int }](e.send("GET", azuresim.PricesPath, "").body).Count, 5)
		refused := e.send("GET", azuresim.PricesPath, "")
		equal(t, "status", refused.status, 429)
		equal(t, "headers", []string{refused.header.Get("x-ms-ratelimit-retailprices-retry-after"), refused.header.Get("Retry-After")}, []string{"60", ""})
		equal(t, "a read of ARM", e.tryGet(azuresim.SystemPool), nil)
		e.clock.Step(time.Minute)
	}
}

func TestRetiredAPIVersion(t *testing.T) {
	e := newMachinesEnv(t)
	e.inject("retire-api version=" + azuresim.PreviewAPIVersion)
	refused := e.send("GET", machinesPath+preview, "")
	equal(t, "the retired one", refused.status == 400 && strings.Contains(string(refused.body), "2025-09-02-preview, 2027-03-02-preview'"), true)
	equal(t, "another", e.send("GET", machinesPath+"?api-version=2027-03-02-preview", "").status, 200)
}

func TestReplaceTags(t *testing.T) {
	e := newEnv(t)
	e.apply("a", sized(d2, `"tags":{"mark":"ours"}`))
	e.inject("replace-tags name=a key=team value=red")
	equal(t, "tags", e.sim.Machines()[0].Tags, map[string]string{"team": "red"})
	e.inject("replace-tags name=a")
	equal(t, "tags", len(e.get("a").Tags), 0)
}

func TestSlowAccept(t *testing.T) {
	for ending, arrive := range map[string]func(*env){
		"in time": func(e *env) { e.clock.Step(time.Hour) },
		"cleared": func(e *env) { e.sim.Clear() },
	} {
		t.Run(ending, func(t *testing.T) {
			e := newEnv(t)
			e.inject("slow-accept delay=1h count=1")
			dead, cancel := context.WithCancel(t.Context())
			cancel()
			request := httptest.NewRequestWithContext(dead, http.MethodPut, poolsPath+"/a"+ga, strings.NewReader(`{"properties":`+sized(d2)+`}`))
			request.Header.Set("Authorization", "Bearer "+azuresim.AccessToken)
			e.sim.ServeHTTP(httptest.NewRecorder(), request)
			e.fails(e.tryGet("a"), 404, "NotFound")
			equal(t, "the next create", e.tryPut("b", sized(d2)), nil)
			arrive(e)
			equal(t, "the late pool", e.tryGet("a"), nil)
			equal(t, "creates", e.sim.Calls().Creates, 2)
		})
	}
	e := newMachinesEnv(t)
	e.inject("slow-accept delay=1ms")
	equal(t, "a sender that waits", e.tryPutMachine("a", machineOf(d2)), nil)
}

func TestSizeWithoutInfiniBand(t *testing.T) {
	const size = "Standard_ND96ams_A100_v4"
	e := newEnv(t)
	e.apply("a", sized(size))
	equal(t, "GPUs", gpus(e.vm("a")), 8)
	equal(t, "RDMA", e.capabilities("eastus")[size]["RdmaEnabled"], "False")
}
