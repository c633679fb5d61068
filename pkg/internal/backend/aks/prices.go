package aks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	// maxPricePages is several times what the largest region needs.
	maxPricePages = 200
	// maxPricePause is how long an interrupted read can be resumed. After that, its pages are too old and it starts again.
	maxPricePause = time.Hour
)

type priceRow struct {
	Type        string  `json:"type"`
	ProductName string  `json:"productName"`
	SKUName     string  `json:"skuName"`
	ARMSKUName  string  `json:"armSkuName"`
	RetailPrice float64 `json:"retailPrice"`
	// Effective is in RFC 3339, so that later dates compare as greater.
	Effective string `json:"effectiveStartDate"`
}

// notLinuxVM matches the products that share their size names with Linux VMs.
var notLinuxVM = regexp.MustCompile(`(?i) Win(dows)?$|Cloud ?Services|Dedicated ?Host`)

// fetchPrices merges the current prices into the previous ones. A size that the API omits thus keeps its price;
// otherwise it would rank as the most expensive, and consolidation would replace its nodes.
func (b *Backend) fetchPrices(ctx context.Context) (catalog.PriceList, error) {
	rows, err := b.fetchPriceRows(ctx)
	if err != nil {
		return catalog.PriceList{}, err
	}
	current := linuxPrices(rows, time.Now())
	if len(current.OnDemand) == 0 {
		return catalog.PriceList{}, errors.New("the list has no Linux VM in " + b.region())
	}
	last := b.prices.get().value
	prices := catalog.PriceList{OnDemand: lo.Assign(last.OnDemand, current.OnDemand), Spot: lo.Assign(last.Spot, current.Spot)}
	// Marshal cannot fail, because these numbers were decoded from JSON.
	if err := b.store.Save(ctx, b.pricesKey(), lo.Must(json.Marshal(prices))); err != nil {
		log.FromContext(ctx).Error(err, "failed saving prices")
	}
	return prices, nil
}

// pricePages is the progress of a read of the price list. It survives a failed page, because a throttled read that
// always restarted at the first page might never finish.
type pricePages struct {
	mu    sync.Mutex
	rows  []priceRow
	count int
	// next is the URL of the next page. It is empty when no read is in progress.
	next   string
	readAt time.Time
}

type pricePage struct {
	Items        []priceRow
	NextPageLink string
}

func (b *Backend) fetchPriceRows(ctx context.Context) ([]priceRow, error) {
	p := &b.pricePages
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == "" || time.Since(p.readAt) > maxPricePause {
		p.rows, p.count = nil, 0
		p.next = b.cfg.pricesEndpoint() + "?" + strings.ReplaceAll(url.Values{
			"api-version": {"2023-01-01-preview"},
			"$filter":     {"serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq " + odataString(b.region())},
		}.Encode(), "+", "%20")
	}
	for ; p.next != "" && p.count < maxPricePages; p.count++ {
		page, err := b.fetchPricePage(ctx, p.next)
		if hasStatus(err, http.StatusBadRequest, http.StatusNotFound) {
			// Azure rejects this page's URL, so the next read must start from the first page.
			p.next = ""
		}
		if err != nil {
			return nil, err
		}
		p.rows, p.next, p.readAt = append(p.rows, page.Items...), page.NextPageLink, time.Now()
	}
	rows, complete := p.rows, p.next == ""
	if p.rows, p.next = nil, ""; !complete {
		return nil, fmt.Errorf("the list has more than %d pages", maxPricePages)
	}
	return rows, nil
}

func (b *Backend) fetchPricePage(ctx context.Context, link string) (pricePage, error) {
	var page pricePage
	// Azure does not escape the spaces in the filter of its next-page links.
	req, err := runtime.NewRequest(ctx, http.MethodGet, strings.ReplaceAll(link, " ", "%20"))
	if err != nil {
		return page, explain(err)
	}
	resp, err := b.api.prices.Do(req) //nolint:bodyclose // The pipeline has read and closed it.
	if err != nil {
		return page, explain(err)
	}
	if resp.StatusCode != http.StatusOK {
		return page, explain(runtime.NewResponseError(resp))
	}
	err = runtime.UnmarshalAsJSON(resp, &page)
	return page, err
}

// linuxPrices picks the price of each Linux VM that is in effect at the given time.
func linuxPrices(rows []priceRow, now time.Time) catalog.PriceList {
	type key struct {
		size string
		spot bool
	}
	today := now.UTC().Format(time.RFC3339)
	latest := map[key]priceRow{}
	for _, row := range rows {
		if row.Type != "Consumption" || row.RetailPrice <= 0 || row.ARMSKUName == "" || row.Effective > today ||
			notLinuxVM.MatchString(row.ProductName) || strings.HasSuffix(row.SKUName, "Low Priority") {
			continue
		}
		k := key{strings.ToLower(strings.ReplaceAll(row.ARMSKUName, " ", "_")), strings.HasSuffix(row.SKUName, " Spot")}
		// If two rows have the same date, take the higher price, so that the result does not depend on the order of the rows.
		if seen := latest[k]; row.Effective > seen.Effective || row.Effective == seen.Effective && row.RetailPrice > seen.RetailPrice {
			latest[k] = row
		}
	}
	prices := catalog.PriceList{OnDemand: map[string]float64{}, Spot: map[string]float64{}}
	for k, row := range latest {
		if k.spot {
			prices.Spot[k.size] = row.RetailPrice
		} else {
			prices.OnDemand[k.size] = row.RetailPrice
		}
	}
	return prices
}

func (b *Backend) pricesKey() string { return "aks-prices-" + b.region() + ".json" }

// restorePrices loads the saved prices, so that a controller that starts during an outage of the price API can still rank sizes.
func (b *Backend) restorePrices(ctx context.Context) {
	var prices catalog.PriceList
	data, err := b.store.Load(ctx, b.pricesKey())
	if err == nil && data != nil {
		err = json.Unmarshal(data, &prices)
	}
	switch {
	case err != nil:
		log.FromContext(ctx).Error(err, "failed loading saved prices")
	case len(prices.OnDemand) > 0:
		b.prices.record(prices, nil)
	}
	if b.cfg.pricesEndpoint() == "" {
		b.prices.record(catalog.PriceList{}, fmt.Errorf("the %s cloud has no Retail Prices endpoint unless --azure-prices-endpoint names one", b.cfg.Cloud))
	}
}

// Price implements backend.Pricer.
func (b *Backend) Price(m backend.Machine) float64 {
	prices, size := b.prices.get().value, strings.ToLower(m.Size)
	if m.CapacityType == karpv1.CapacityTypeSpot {
		return prices.Spot[size]
	}
	return prices.OnDemand[size]
}
