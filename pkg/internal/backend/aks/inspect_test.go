package aks

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// d4Prices returns the on-demand and the spot price.
func (r *rig) d4Prices() [2]float64 {
	r.Helper()
	var prices [2]float64
	for _, o := range r.size(d4).Offerings {
		if o.CapacityType == spot {
			prices[1] = o.Price
		} else {
			prices[0] = o.Price
		}
	}
	return prices
}

func TestChecksAtStart(t *testing.T) {
	t.Parallel()
	forbid := func(pattern string) func(*rig) {
		return func(r *rig) { r.route(pattern, reply(http.StatusForbidden, armError("AuthorizationFailed", ""))) }
	}
	for name, tc := range map[string]struct {
		mishap      func(*rig)
		check, want string
		inMessage   string
		noSizes     bool
	}{
		"healthy":        {func(*rig) {}, v1alpha1.ConditionSizesReady, "True SizesReady", "sizes are usable", false},
		"auto-upgrade":   {func(*rig) {}, v1alpha1.ConditionAutoUpgradeOff, "False AKSReimagesNodes", "NodeImage", false},
		"wrong client":   {func(r *rig) { r.config.ClientID = azuresim.TenantID }, v1alpha1.ConditionCredentialsReady, "False AccessDenied", "AADSTS700016", true},
		"wrong tenant":   {func(r *rig) { r.config.TenantID = azuresim.ClientID }, v1alpha1.ConditionCredentialsReady, "False AccessDenied", "AADSTS90002", true},
		"no role":        {forbid(getCluster), v1alpha1.ConditionCredentialsReady, "False AccessDenied", "AuthorizationFailed", true},
		"wrong cluster":  {func(r *rig) { r.config.ClusterName = "typo" }, v1alpha1.ConditionClusterFound, "False ClusterNotFound", "typo", true},
		"outage":         {func(r *rig) { r.fault("outage") }, v1alpha1.ConditionCredentialsReady, "Unknown AzureUnreachable", "ServiceUnavailable", true},
		"built-in sizes": {forbid(listSKUs), v1alpha1.ConditionSizesReady, "True SizesReady", "lacks Microsoft.Compute/skus/read", false},
		"no quota":       {forbid(listUsages), v1alpha1.ConditionQuotaKnown, "False ReadFailed", "AuthorizationFailed", false},
		"no prices":      {func(r *rig) { r.fault("outage", "only=prices") }, v1alpha1.ConditionPricesKnown, "False ReadFailed", "ServiceUnavailable", false},
		"bad subnet":     {func(r *rig) { r.class.Spec.PodSubnetID = subnets + "a" }, v1alpha1.ConditionNetworkReady, "False SubnetUnsuitable", "overlay", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newColdRig(t, azuresim.Catalog{})
			tc.mishap(r)
			r.restart()
			equal(t, "before any read", r.Inspect(r.class), backend.Inspection{})
			_ = r.tryRefresh() // The check below must report the error.
			r.wantCheck(tc.check, tc.want)
			if message := r.check(tc.check).Message; !strings.Contains(message, tc.inMessage) {
				t.Errorf("message %q lacks %q", message, tc.inMessage)
			}
			equal(t, "no sizes", len(r.Inspect(r.class).Sizes) == 0, tc.noSizes)
		})
	}
}

func TestLastGoodDataOutlivesFailedReads(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	good, revision := r.Inspect(r.class), r.Revision()
	r.refresh()
	equal(t, "revision without news", r.Revision(), revision)
	for _, mishap := range []func(){
		func() { r.fault("outage") },
		func() {
			r.route(listSKUs, reply(http.StatusOK, `{"value": []}`))
			r.route(listPrices, reply(http.StatusOK, `{"Items": []}`))
			r.route(listUsages, reply(http.StatusOK, `{}`))
		},
	} {
		mishap()
		r.wantError("refresh", r.tryRefresh(), "passing")
		equal(t, "sizes", r.Inspect(r.class).Sizes, good.Sizes)
		equal(t, "quotas", r.Inspect(r.class).Quotas, good.Quotas)
		r.wantCheck(v1alpha1.ConditionCredentialsReady, "True CredentialsReady")
		r.wantCheck(v1alpha1.ConditionSizesReady, "True SizesReady")
		r.wantCheck(v1alpha1.ConditionPricesKnown, "True Stale")
		r.wantCheck(v1alpha1.ConditionQuotaKnown, "True Stale")

		r.sim.Clear()
		r.unroute()
		r.refresh()
		equal(t, "checks after recovery", r.Inspect(r.class).Checks, good.Checks)
	}
}

func TestPricesOutliveGapsAndRestarts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	want := [2]float64{0.192, 0.0576}
	equal(t, "among the decoys", r.d4Prices(), want)
	r.fault("no-price", "size="+d4)
	r.refresh()
	equal(t, "in a gap", r.d4Prices(), want)

	r.fault("outage", "only=prices")
	restart := func() {
		r.restart()
		r.wantError("refresh", r.tryRefresh(), "passing")
		r.restorePrices(t.Context())
	}
	restart()
	equal(t, "after a restart", r.d4Prices(), want)

	r.must(r.saved.Save(t.Context(), r.pricesKey(), []byte(`{"onDemand": {"standard_d4s_v5": 1, `)))
	restart()
	equal(t, "from a damaged store", r.d4Prices(), [2]float64{})
}

func TestPriceInEffect(t *testing.T) {
	row := func(price float64, from string) priceRow {
		return priceRow{Type: "Consumption", ProductName: "Virtual Machines Dsv5 Series", SKUName: "D4s v5", ARMSKUName: d4, RetailPrice: price, Effective: from + "T00:00:00Z"}
	}
	for name, tc := range map[string]struct {
		a, b priceRow
		want float64
	}{
		"the later":      {row(2, "2024-01-01"), row(1, "2025-01-01"), 1},
		"not the future": {row(2, "2024-01-01"), row(3, "2027-01-01"), 2},
		"not zero":       {row(2, "2024-01-01"), row(0, "2025-01-01"), 2},
		"the higher":     {row(2, "2024-01-01"), row(3, "2024-01-01"), 3},
	} {
		for _, rows := range [][]priceRow{{tc.a, tc.b}, {tc.b, tc.a}} {
			equal(t, name, linuxPrices(rows, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)).OnDemand, map[string]float64{"standard_d4s_v5": tc.want})
		}
	}
}

func TestFeedBacksOffAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		var seconds []int
		f := newCachedRead("it", func(context.Context) (int, error) {
			if seconds = append(seconds, int(time.Since(start).Seconds())); len(seconds) < 8 {
				return 0, errors.New("down")
			}
			return len(seconds), nil
		}, func() {})
		time.AfterFunc(200*time.Second, f.refreshSoon)
		time.AfterFunc(time.Hour, cancel)
		f.run(ctx, 2000*time.Second)
		equal(t, "reads", seconds, []int{0, 1, 3, 7, 15, 31, 61, 91, 200, 2200})
	})
}
