package azuresim

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// limit describes a token bucket that gains one token each refill.
type limit struct {
	name   string
	size   int
	refill time.Duration
	// aks is set for a limit that AKS enforces after the request has passed ARM's limits. The two send different errors.
	aks     bool
	perPool bool
}

// These are the token buckets that Azure documents for ARM and AKS.
var (
	armReads       = &limit{name: "reads", size: 250, refill: time.Second / 25}
	armWrites      = &limit{name: "writes", size: 200, refill: time.Second / 10}
	armDeletes     = &limit{name: "deletes", size: 200, refill: time.Second / 10}
	poolPuts       = &limit{name: "PutAgentPool", size: 20, refill: time.Minute, aks: true, perPool: true}
	clusterReads   = &limit{name: "GetManagedCluster", size: 60, refill: time.Second, aks: true}
	operationReads = &limit{name: "GetOperationStatus", size: 200, refill: time.Second / 2, aks: true}
	otherAKSCalls  = &limit{name: "Default", size: 60, refill: time.Second, aks: true}
)

// globalLimitFactor is how many times larger a subscription's global limit is than the limit of one principal.
const globalLimitFactor = 15

func armLimitFor(r *request) *limit {
	switch {
	case r.isRead():
		return armReads
	case r.Method == http.MethodDelete:
		return armDeletes
	default:
		return armWrites
	}
}

type bucket struct {
	limit *limit
	pool  string
}

type limiter struct {
	off bool
	// fullAt is when each bucket will have all its tokens back.
	fullAt map[bucket]time.Time
	// notBefore records, for each method and path, when the last Retry-After that the client was given ends.
	notBefore map[string]time.Time
}

func newLimiter(off bool) limiter {
	return limiter{off: off, fullAt: map[bucket]time.Time{}, notBefore: map[string]time.Time{}}
}

// take spends a token and returns how many are left. If the bucket is empty, it returns the wait until the next token.
func (l limiter) take(lim *limit, pool string, now time.Time) (left int, wait time.Duration) {
	if l.off {
		return lim.size, 0
	}
	b := bucket{limit: lim}
	if lim.perPool {
		b.pool = strings.ToLower(pool)
	}
	debt := max(l.fullAt[b].Sub(now), 0) + lim.refill
	credit := time.Duration(lim.size)*lim.refill - debt
	if credit < 0 {
		return 0, -credit
	}
	l.fullAt[b] = now.Add(debt)
	return int(credit / lim.refill), 0
}

func (l limiter) tooEarly(r *request, now time.Time) bool {
	early := now.Before(l.notBefore[retryKey(r)])
	if !early {
		delete(l.notBefore, retryKey(r))
	}
	return early
}

func retryKey(r *request) string { return r.Method + " " + strings.ToLower(r.URL.Path) }

// throttle answers 429, and records the Retry-After so that Calls.EarlyRetries can count clients that ignore it.
func (s *Sim) throttle(r *request, lim *limit, wait time.Duration) *reply {
	s.calls.Throttled++
	wait = wholeSeconds(wait)
	if until := s.now.Add(wait); until.After(s.limiter.notBefore[retryKey(r)]) {
		s.limiter.notBefore[retryKey(r)] = until
	}
	const message = "The limit on '%s' requests was exceeded. Try again after %.0f seconds."
	if lim.aks {
		return aksError(http.StatusTooManyRequests, "Throttled", message, lim.name, wait.Seconds()).retryAfter(wait)
	}
	return armError(http.StatusTooManyRequests, "SubscriptionRequestsThrottled", message, lim.name, wait.Seconds()).retryAfter(wait)
}

func (r *reply) retryAfter(wait time.Duration) *reply {
	return r.with("Retry-After", strconv.Itoa(int(wholeSeconds(wait).Seconds())))
}

func wholeSeconds(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
