package aks

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/samber/lo"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	// defaultRetryAfter stands in when a 429 has no hint.
	defaultRetryAfter = 10 * time.Second
	// idleBucket is longer than any call lasts, and than any bucket takes to fill.
	idleBucket = time.Hour
)

// budget is a share of one of Azure's token buckets. Each leaves some
// tokens for other clients in the subscription, and for a restart.
type budget struct {
	name   string
	burst  int
	refill rate.Limit
}

var (
	poolWrites     = budget{"pool-write", 15, rate.Every(70 * time.Second)} // AKS: 20, 1 a minute, for each pool
	clusterReads   = budget{"cluster", 40, 0.9}                             // AKS: 60, 1 a second
	operationReads = budget{"operation", 150, 1.8}                          // AKS: 200, 2 a second
	otherAKSCalls  = budget{"pool", 45, 0.9}                                // AKS: 60, 1 a second
	computeCalls   = budget{"compute", 100, 5}                              // ARM: 200, 10 a second
	armCalls       = budget{"arm", 150, 9}                                  // ARM: at least 200, 10 a second, for each method
	priceReads     = budget{"prices", 20, 1}                                // not documented

	// machineCalls replaces otherAKSCalls in machines mode, where that bucket sets the pace of
	// launches. The two tokens that it leaves cover calls that overtake each other on the way.
	machineCalls = budget{"pool", 58, 1}
)

// budgetFor returns the budget of a request, and the key of the bucket that it draws on.
func (l *limiter) budgetFor(req *http.Request) (budget, string) {
	path := strings.ToLower(req.URL.Path)
	_, belowCluster, isCluster := strings.Cut(path, "/managedclusters/")
	var b budget
	switch {
	case isCluster && req.Method == http.MethodPut && !sharedMachinePath.MatchString(path):
		return poolWrites, path
	case isCluster && strings.Contains(belowCluster, "/"), strings.HasSuffix(path, "/nodeimageversions"):
		b = l.other
	case isCluster:
		b = clusterReads
	case strings.Contains(path, "/microsoft.containerservice/"):
		b = operationReads
	case strings.Contains(path, "/microsoft.compute/"):
		b = computeCalls
	default:
		b = priceReads
	}
	return b, b.name
}

var (
	sharedMachinePath = regexp.MustCompile(`(?i)/agentPools/[^/]+/machines/[^/]+$`)
	ownPoolPath       = regexp.MustCompile(`(?i)/agentPools/j[a-z2-7]{11}$`)
)

// isBulk is true of the calls that machines mode may make by the hundred.
func (l *limiter) isBulk(req *http.Request) bool {
	return sharedMachinePath.MatchString(req.URL.Path) || l.other == machineCalls && req.Method == http.MethodGet && ownPoolPath.MatchString(req.URL.Path)
}

// limiter keeps calls under Azure's rate limits, and sends none while a Retry-After runs.
type limiter struct {
	enabled bool
	other   budget
	// One bulk read and one bulk write at a time wait for a token. So neither kind waits behind
	// all of the other, and lists and deletes behind neither.
	readTurn, writeTurn *semaphore.Weighted
	// queued counts those that wait for their turn.
	queued atomic.Int64

	mu      sync.Mutex
	buckets map[string]*bucket
}

type bucket struct {
	tokens *rate.Limiter
	// These are guarded by limiter.mu.
	usedAt, closedUntil time.Time
}

// empty takes note that another client, or an earlier leader, has spent
// Azure's tokens. Otherwise each of those counted here would earn a 429.
func (b *bucket) empty() {
	now := time.Now()
	b.tokens.ReserveN(now, max(int(math.Ceil(b.tokens.TokensAt(now))), 0))
}

func newLimiter(cfg *Config) *limiter {
	return &limiter{
		enabled: cfg.RateLimits, other: lo.Ternary(cfg.Mode == catalog.ModeMachines, machineCalls, otherAKSCalls),
		readTurn: semaphore.NewWeighted(1), writeTurn: semaphore.NewWeighted(1), buckets: map[string]*bucket{},
	}
}

// crowded reports whether bulk calls wait for tokens.
func (l *limiter) crowded() bool { return l.queued.Load() > 0 }

func (l *limiter) Do(req *policy.Request) (*http.Response, error) {
	budget, key := l.budgetFor(req.Raw())
	buckets := []*bucket{l.bucket(budget, key)}
	if budget != priceReads {
		// Resource Manager stands before all providers, with buckets of its own.
		buckets = append(buckets, l.bucket(armCalls, req.Raw().Method))
	}
	if err := l.open(buckets); err != nil {
		return nil, err
	}
	if err := l.wait(req.Raw(), buckets); err != nil {
		return nil, fmt.Errorf("waiting to stay under Azure's rate limit, %w", err)
	}
	// Another call may have been throttled during the wait.
	if err := l.open(buckets); err != nil {
		return nil, err
	}
	resp, err := req.Next()
	countCall(req.Raw(), resp)
	if err != nil {
		return nil, err
	}
	if wait := retryAfter(resp); wait > 0 {
		if !throttledByARM(resp) {
			buckets = buckets[:1]
		}
		l.close(buckets, time.Now().Add(wait))
		// A pool's bucket fills so slowly that the next write would wait far longer than Azure asks.
		if resp.StatusCode == http.StatusTooManyRequests && budget != poolWrites {
			buckets[len(buckets)-1].empty()
		}
	}
	return resp, nil
}

func (l *limiter) wait(req *http.Request, buckets []*bucket) error {
	if !l.enabled {
		return nil
	}
	if l.isBulk(req) {
		turn := lo.Ternary(req.Method == http.MethodGet, l.readTurn, l.writeTurn)
		l.queued.Add(1)
		err := turn.Acquire(req.Context(), 1)
		l.queued.Add(-1)
		if err != nil {
			return err
		}
		defer turn.Release(1)
	}
	for _, b := range buckets {
		if err := b.tokens.Wait(req.Context()); err != nil {
			return err
		}
	}
	return nil
}

func (l *limiter) bucket(budget budget, key string) *bucket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b, ok := l.buckets[key]; ok {
		b.usedAt = time.Now()
		return b
	}
	// Pools come and go. A bucket that has been idle and open for so long is as good as a new one.
	for k, b := range l.buckets {
		if time.Since(b.usedAt) > idleBucket && time.Now().After(b.closedUntil) {
			delete(l.buckets, k)
		}
	}
	l.buckets[key] = &bucket{tokens: rate.NewLimiter(budget.refill, budget.burst), usedAt: time.Now()}
	return l.buckets[key]
}

func (l *limiter) open(buckets []*bucket) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(buckets, func(b *bucket) bool { return time.Now().Before(b.closedUntil) }) {
		return &apiError{status: http.StatusTooManyRequests, codes: []string{"Throttled"}, message: "Azure asked for a pause, which Joiner is waiting out"}
	}
	return nil
}

func (l *limiter) close(buckets []*bucket, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range buckets {
		if until.After(b.closedUntil) {
			b.closedUntil = until
		}
	}
}

func throttledByARM(resp *http.Response) bool {
	body, _ := runtime.Payload(resp)
	return strings.Contains(string(body), "SubscriptionRequestsThrottled")
}

// retryAfter is how long a refusal asks to be left alone. On a success the header is only a hint for polling.
func retryAfter(resp *http.Response) time.Duration {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	// The Retail Prices API has a header of its own.
	header := cmp.Or(resp.Header.Get("x-ms-ratelimit-retailprices-retry-after"), resp.Header.Get("Retry-After"))
	if seconds, err := strconv.Atoi(header); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		return defaultRetryAfter
	}
	return 0
}
