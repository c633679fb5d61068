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
	// fetchTimeout allows for the size list, which takes Azure some ten seconds.
	fetchTimeout = 2 * time.Minute
	minRetry     = time.Second
	maxRetry     = 30 * time.Second
)

// feed holds the last good result of one read, and the error of the latest.
type feed[T any] struct {
	name    string
	fetch   func(context.Context) (T, error)
	changed func()
	kicks   chan struct{}
	// turn admits one caller of within, so that hundreds share one read.
	turn *semaphore.Weighted

	mu              sync.RWMutex
	reading         reading[T]
	readAt, triedAt time.Time
}

type reading[T any] struct {
	value T
	// known means that value was ever read, even if err is set now.
	known bool
	err   error
}

// tried reports whether there is news, good or bad.
func (r reading[T]) tried() bool { return r.known || r.err != nil }

func newFeed[T any](name string, fetch func(context.Context) (T, error), changed func()) *feed[T] {
	return &feed[T]{name: name, fetch: fetch, changed: changed, kicks: make(chan struct{}, 1), turn: semaphore.NewWeighted(1)}
}

func (f *feed[T]) get() reading[T] {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.reading
}

// within returns a value that is at most maxAge old, reading it if need be.
func (f *feed[T]) within(ctx context.Context, maxAge time.Duration) (T, error) {
	asked := time.Now()
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return *new(T), fmt.Errorf("reading %s, %w", f.name, err)
	}
	defer f.turn.Release(1)
	f.mu.RLock()
	r, readAt, triedAt := f.reading, f.readAt, f.triedAt
	f.mu.RUnlock()
	if r.known && r.err == nil && time.Since(readAt) < maxAge || r.err != nil && triedAt.After(asked) {
		return r.value, r.err
	}
	return f.refresh(ctx)
}

func (f *feed[T]) refresh(ctx context.Context) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	value, err := f.fetch(ctx)
	if err != nil {
		err = fmt.Errorf("reading %s, %w", f.name, err)
	}
	f.record(value, err)
	return value, err
}

func (f *feed[T]) record(value T, err error) {
	f.mu.Lock()
	before := f.reading
	f.reading.err, f.triedAt = err, time.Now()
	if err == nil {
		f.reading.value, f.reading.known, f.readAt = value, true, time.Now()
	}
	same := reflect.DeepEqual(before, f.reading)
	f.mu.Unlock()
	if !same {
		f.changed()
	}
}

// kick asks run for an early refresh.
func (f *feed[T]) kick() {
	select {
	case f.kicks <- struct{}{}:
	default:
	}
}

// run refreshes the feed until ctx ends, sooner after a failure than after a success.
func (f *feed[T]) run(ctx context.Context, interval time.Duration) {
	for retry := minRetry; ; {
		wait := interval
		if _, err := f.refresh(ctx); err == nil {
			retry = minRetry
		} else if ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed refreshing, keeping the last good data")
			wait, retry = min(retry, interval), min(2*retry, maxRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-f.kicks:
		case <-time.After(wait):
		}
	}
}
