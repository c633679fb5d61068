package aks

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

const (
	// batchGap is the least time between two batches, which keeps them within the rate limit's refill.
	batchGap = time.Second
	// batchTimeout allows for a list whose pages each wait for a token.
	batchTimeout = 2 * time.Minute
)

// batcher makes one call for many names. The first goes at once, and those that come meanwhile go together.
type batcher struct {
	// send returns the error of each name that failed.
	send func(ctx context.Context, ids []backend.MachineID) map[backend.MachineID]error

	// turn admits one batch at a time, and guards sent.
	turn chan struct{}
	sent time.Time

	mu   sync.Mutex
	next *batch
}

type batch struct {
	ids  []backend.MachineID
	errs map[backend.MachineID]error
	done chan struct{}
}

func newBatcher(send func(context.Context, []backend.MachineID) map[backend.MachineID]error) *batcher {
	return &batcher{send: send, turn: make(chan struct{}, 1)}
}

// do returns the name's own result. If ctx ends before the batch goes, the name is left out.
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
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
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
