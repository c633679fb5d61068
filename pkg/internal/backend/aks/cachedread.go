package aks

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// fetchTimeout leaves ample time for the slowest read, the list of sizes, which takes Azure about ten seconds.
	fetchTimeout = 2 * time.Minute
	minRetry     = time.Second
	maxRetry     = 30 * time.Second
)

// cachedRead caches one kind of data from Azure. It keeps the last good value, along with the error of the latest attempt.
type cachedRead[T any] struct {
	name    string
	fetch   func(context.Context) (T, error)
	changed func()
	wake    chan struct{}
	// refreshing lets one caller of getFresh proceed at a time, so that many concurrent callers share one read.
	refreshing *semaphore.Weighted

	mu              sync.RWMutex
	last            readResult[T]
	readAt, triedAt time.Time
}

type readResult[T any] struct {
	value T
	// known means that some read has succeeded, so value is usable even if err is set.
	known bool
	err   error
}

// tried reports whether any read has finished, successfully or not.
func (r readResult[T]) tried() bool { return r.known || r.err != nil }

func newCachedRead[T any](name string, fetch func(context.Context) (T, error), changed func()) *cachedRead[T] {
	return &cachedRead[T]{name: name, fetch: fetch, changed: changed, wake: make(chan struct{}, 1), refreshing: semaphore.NewWeighted(1)}
}

func (c *cachedRead[T]) get() readResult[T] {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.last
}

// getFresh returns the cached value if it is younger than maxAge, and otherwise reads it from Azure.
func (c *cachedRead[T]) getFresh(ctx context.Context, maxAge time.Duration) (T, error) {
	asked := time.Now()
	if err := c.refreshing.Acquire(ctx, 1); err != nil {
		return *new(T), fmt.Errorf("reading %s, %w", c.name, err)
	}
	defer c.refreshing.Release(1)
	c.mu.RLock()
	r, readAt, triedAt := c.last, c.readAt, c.triedAt
	c.mu.RUnlock()
	if r.known && r.err == nil && time.Since(readAt) < maxAge || r.err != nil && triedAt.After(asked) {
		return r.value, r.err
	}
	return c.refresh(ctx)
}

func (c *cachedRead[T]) refresh(ctx context.Context) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	value, err := c.fetch(ctx)
	if err != nil {
		err = fmt.Errorf("reading %s, %w", c.name, err)
	}
	c.record(value, err)
	return value, err
}

func (c *cachedRead[T]) record(value T, err error) {
	c.mu.Lock()
	before := c.last
	c.last.err, c.triedAt = err, time.Now()
	if err == nil {
		c.last.value, c.last.known, c.readAt = value, true, time.Now()
	}
	same := reflect.DeepEqual(before, c.last)
	c.mu.Unlock()
	if !same {
		c.changed()
	}
}

// refreshSoon makes run refresh now instead of waiting for its interval. It does not block.
func (c *cachedRead[T]) refreshSoon() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// run refreshes the value at every interval until ctx ends. After a failure it retries sooner, with back-off.
func (c *cachedRead[T]) run(ctx context.Context, interval time.Duration) {
	for retry := minRetry; ; {
		wait := interval
		if _, err := c.refresh(ctx); err == nil {
			retry = minRetry
		} else if ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed refreshing, keeping the last good data")
			wait, retry = min(retry, interval), min(2*retry, maxRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-time.After(wait):
		}
	}
}
