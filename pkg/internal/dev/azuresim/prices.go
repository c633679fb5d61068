package azuresim

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

const pricesPerPage = 1000

type pricePage struct {
	BillingCurrency    string
	CustomerEntityID   string `json:"CustomerEntityId"`
	CustomerEntityType string
	Items              []catalog.Price
	NextPageLink       *string
	Count              int
}

// priceLimit is the price API's own rate limit, which allows a number of pages in each time window.
type priceLimit struct {
	pages, pageSize int
	window          time.Duration

	served    int
	windowEnd time.Time
}

// take counts a request, or returns how long it has to wait.
func (l *priceLimit) take(now time.Time) time.Duration {
	if !now.Before(l.windowEnd) {
		l.served, l.windowEnd = 0, now.Add(l.window)
	}
	if l.served == l.pages {
		return l.windowEnd.Sub(now)
	}
	l.served++
	return 0
}

// listPrices serves the Retail Prices API. It needs no credentials, and counts neither against ARM's limits nor in Calls.
func (s *Sim) listPrices(r *request) *reply {
	switch {
	case r.Method != http.MethodGet:
		return armError(http.StatusMethodNotAllowed, "MethodNotAllowed", "Prices can only be read.")
	case s.faults.pricesDown:
		return unavailable()
	case s.faults.throttles(r):
		return armError(http.StatusTooManyRequests, "TooManyRequests", "Too many requests.").retryAfter(s.faults.retryAfter)
	}
	pageSize := pricesPerPage
	if limit := s.faults.priceLimit; limit != nil {
		if wait := limit.take(s.now); wait > 0 {
			return armError(http.StatusTooManyRequests, "TooManyRequests", "Too many requests.").
				with("x-ms-ratelimit-retailprices-retry-after", strconv.Itoa(int(wholeSeconds(wait).Seconds())))
		}
		pageSize = limit.pageSize
	}
	query := r.URL.Query()
	wanted, err := catalog.ParseFilter(query.Get("$filter"))
	if err != nil {
		return armError(http.StatusBadRequest, "BadRequest", "Invalid OData parameters supplied: %v.", err)
	}
	skip, err := strconv.Atoi(cmp.Or(query.Get("$skip"), "0"))
	if err != nil || skip < 0 {
		return armError(http.StatusBadRequest, "BadRequest", "Invalid OData parameters supplied: $skip is %q.", query.Get("$skip"))
	}
	page := pricePage{BillingCurrency: "USD", CustomerEntityID: "Default", CustomerEntityType: "Retail", Items: []catalog.Price{}}
	matched := 0
	for _, row := range s.catalog.Prices {
		if !wanted(row) || s.faults.unpriced[strings.ToLower(row.Size())] {
			continue
		}
		if len(page.Items) == pageSize {
			query.Set("$skip", strconv.Itoa(matched))
			next := r.origin() + r.URL.Path + "?" + query.Encode()
			page.NextPageLink = &next
			break
		}
		if matched++; matched > skip {
			page.Items = append(page.Items, row)
		}
	}
	page.Count = len(page.Items)
	return jsonReply(http.StatusOK, page)
}
