package inventory

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// callTimeout ends any one call, so that a platform that hangs does not look like a stalled loop.
	callTimeout = time.Minute
	// forgetAfter is how long an entry without a machine is remembered.
	forgetAfter = 10 * time.Minute
)

// Start polls until ctx ends.
func (inv *Inventory) Start(ctx context.Context) error {
	for ctx.Err() == nil {
		wait := inv.beat()
		if wait <= 0 {
			_ = inv.poll(ctx, inv.opts.Poll) // It fails only when ctx ends.
			continue
		}
		timer := inv.clock.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-inv.wake:
		case <-timer.C():
		}
		timer.Stop()
	}
	return nil
}

// Alive is a liveness check. It fails when the poll loop has stalled, and not when polls fail.
func (inv *Inventory) Alive(*http.Request) error {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	// A replica that does not lead has never started the loop.
	if quiet := inv.clock.Since(inv.heartbeat); !inv.heartbeat.IsZero() && quiet > max(inv.opts.IdlePoll, inv.listGap())+3*inv.listTimeout() {
		return fmt.Errorf("the poll loop has not come round for %s", quiet.Round(time.Second))
	}
	return nil
}

// beat records the heartbeat that Alive checks, and returns the time until the next poll.
func (inv *Inventory) beat() time.Duration {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	now := inv.clock.Now()
	inv.heartbeat = now
	next := inv.polled.Add(max(inv.opts.IdlePoll, inv.listGap()))
	switch {
	case inv.listErr != nil:
		next = inv.polled.Add(backoff(inv.opts.Poll, inv.failures, inv.opts.IdlePoll))
	case !inv.changing():
		inv.changingSince = time.Time{}
	default:
		// A list right after the first write would show nothing new, and would use up calls that a burst of launches needs.
		inv.changingSince = cmp.Or(inv.changingSince, now)
		next = lo.Earliest(next, lo.Latest(inv.polled, inv.changingSince).Add(max(inv.opts.Poll, inv.listGap())))
	}
	return next.Sub(now)
}

func (inv *Inventory) listGap() time.Duration {
	if pacer, ok := inv.backend.(backend.RateLimited); ok {
		return pacer.ListGap()
	}
	return 0
}

// listTimeout grows with the gap between lists, since both are long when a list's pages wait for a rate limit.
func (inv *Inventory) listTimeout() time.Duration { return callTimeout + 2*inv.listGap() }

func (inv *Inventory) changing() bool {
	for _, e := range inv.entries {
		if e.state().Changing() || e.state() == backend.Unknown || inv.clock.Now().Before(e.mayAppear) {
			return true
		}
	}
	return false
}

// backoff is the wait after the nth failure in a row.
func backoff(first time.Duration, n int, limit time.Duration) time.Duration {
	return min(first<<min(max(n-1, 0), 16), limit)
}

// poll lists the platform, unless that was tried within maxAge. It returns only ctx's error.
func (inv *Inventory) poll(ctx context.Context, maxAge time.Duration) error {
	select {
	case inv.polling <- struct{}{}:
		defer func() { <-inv.polling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	inv.mu.Lock()
	started := inv.now()
	fresh, timeout := started.Sub(inv.polled) < maxAge, inv.listTimeout()
	inv.mu.Unlock()
	if fresh {
		return nil
	}

	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	listing, err := inv.backend.List(callCtx)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.polled, inv.listErr, inv.took = inv.clock.Now(), err, 0
	if err != nil || listing.DeletionFreeze != "" {
		inv.safeSince = time.Time{}
	}
	if err != nil {
		inv.failures++
		log.FromContext(ctx).Error(err, "failed listing machines, keeping the last list")
		return nil
	}
	inv.listed, inv.failures, inv.freeze, inv.took = inv.polled, 0, listing.DeletionFreeze, inv.polled.Sub(started)
	inv.merge(listing.Machines, started)
	return nil
}

// merge takes in a list that began at the given time.
func (inv *Inventory) merge(machines []backend.Machine, started time.Time) {
	listed := make(map[*entry]bool, len(machines))
	for _, m := range machines {
		key := inv.keyOf(m)
		e := inv.find(key)
		if e == nil {
			e = &entry{}
			inv.entries[key] = e
		}
		listed[e] = true
		if e.touched.After(started) {
			continue
		}
		switch was := e.state(); {
		case was == backend.Deleting && started.Before(e.lagUntil) && (m.State == backend.Running || m.State == backend.Creating):
			continue
		case e.gone && started.Before(e.touched.Add(inv.lag())):
			continue
		case was == backend.Lost && m.State == backend.Running:
			// A list shows a lost machine as running, so the state that an earlier Get found is kept.
			m.State = backend.Lost
		case was != backend.Deleting:
			e.lagUntil = time.Time{}
		}
		inv.set(e, m)
	}
	for key, e := range inv.entries {
		switch {
		case listed[e], e.busy, e.touched.After(started), e.justLaunched(started):
		case e.machine != nil:
			inv.clear(e)
		case started.Sub(e.touched) > forgetAfter:
			delete(inv.entries, key)
		}
	}
}

// justLaunched reports whether a read at the given time may lack the machine only because it is new.
func (e *entry) justLaunched(at time.Time) bool {
	return e.machine != nil && e.deletes == 0 && e.state() != backend.Deleting && at.Before(e.lagUntil)
}

func (e *entry) state() backend.State {
	if e.machine == nil {
		return ""
	}
	return e.machine.State
}
