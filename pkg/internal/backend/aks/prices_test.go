package aks

import (
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

func TestPricesObeyTheirOwnRetryHeader(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}}
	resp.Header.Set("x-ms-ratelimit-retailprices-retry-after", "60")
	equal(t, "wait", retryAfter(resp), time.Minute)
}

func TestPricesResumeAtTheFailedPage(t *testing.T) {
	t.Parallel()
	const pages = 4
	r := newRig(t)
	var calls atomic.Int64
	// Only every other call is served, so a read that starts again at the first page never ends.
	r.route(listPrices, func(w http.ResponseWriter, req *http.Request) {
		if calls.Add(1)%2 == 0 {
			w.Header().Set("Retry-After", "0")
			reply(http.StatusTooManyRequests, "{}")(w, req)
			return
		}
		n, _ := strconv.Atoi(req.URL.Query().Get("page"))
		page := object{"Items": []object{{"type": "Consumption", "armSkuName": fmt.Sprint("size", n), "retailPrice": 1}}}
		if n+1 < pages {
			page["NextPageLink"] = fmt.Sprintf("%s?page=%d", r.config.PricesEndpoint, n+1)
		}
		reply(http.StatusOK, encode(page))(w, req)
	})
	for range pages - 1 {
		r.wantError("a throttled read", errOf(r.prices.refresh(t.Context())), "passing")
	}
	prices, err := r.prices.refresh(t.Context())
	r.must(err)
	for n := range pages {
		equal(t, fmt.Sprint("page ", n), prices.OnDemand[fmt.Sprint("size", n)], 1)
	}

	r.unroute()
	r.must(errOf(r.prices.refresh(t.Context())))
	equal(t, "calls", calls.Load(), 2*pages-1)
}
