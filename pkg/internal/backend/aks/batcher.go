package aks

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// batchGap is the minimum time between two batches, so that batches use rate-limit tokens no faster than Azure refills them.
	batchGap = time.Second
	// batchTimeout is long because a batch may list a pool first, and each page of that list waits for the rate limiter.
	batchTimeout = 2 * time.Minute
)

// batcher combines requests for many machines into one call. A lone request is sent at once; later ones form the next batch.
type batcher struct {
	// send makes one call for all the machines, and returns an error for each machine that failed.
	send func(ctx context.Context, ids []backend.MachineID) map[backend.MachineID]error

	// sending lets one batch run at a time, and guards sent.
	sending chan struct{}
	sent    time.Time

	mu   sync.Mutex
	next *batch
}

type batch struct {
	ids  []backend.MachineID
	errs map[backend.MachineID]error
	done chan struct{}
}

func newBatcher(send func(context.Context, []backend.MachineID) map[backend.MachineID]error) *batcher {
	return &batcher{send: send, sending: make(chan struct{}, 1)}
}

// do adds the machine to the next batch and waits for its result. If ctx ends before the batch is sent, it is withdrawn.
func (b *batcher) do(ctx context.Context, id backend.MachineID) error {
	b.mu.Lock()
	if b.next == nil {
		b.next = &batch{done: make(chan struct{})}
		go b.flush(context.WithoutCancel(ctx))
	}
	mine := b.next
	mine.ids = append(mine.ids, id)
	b.mu.Unlock()

	select {
	case <-mine.done:
		return mine.errs[id]
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.next == mine {
			i := slices.Index(mine.ids, id)
			mine.ids = slices.Delete(mine.ids, i, i+1)
		}
		return ctx.Err()
	}
}

func (b *batcher) flush(ctx context.Context) {
	b.sending <- struct{}{}
	defer func() { <-b.sending }()
	time.Sleep(time.Until(b.sent.Add(batchGap)))

	b.mu.Lock()
	mine := b.next
	b.next = nil
	b.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	slices.Sort(mine.ids)
	mine.errs, b.sent = b.send(ctx, slices.Compact(mine.ids)), time.Now()
	close(mine.done)
}
