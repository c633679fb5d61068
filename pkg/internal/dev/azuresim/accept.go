package azuresim

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"
)

// pendingCreate is a create that has left its sender, and that AKS has yet to look at.
type pendingCreate struct {
	delay time.Duration
	// accept carries the request out the first time that it is called, which must be under the lock.
	accept func()
	answer chan *reply
}

func slowAcceptFault(s *Sim, a *arguments) func() {
	delay, count := a.duration("delay", 0), a.number("count", 1, math.MaxInt)
	return func() { s.faults.acceptDelay, s.faults.slowAccepts = delay, count }
}

// createsMachine reports whether a routed request would add a scale-set pool or a machine.
func (s *Sim) createsMachine(r *request) bool {
	if r.Method != http.MethodPut {
		return false
	}
	p := s.pools[r.PathValue("pool")]
	if name := r.PathValue("machine"); name != "" {
		return p != nil && p.machines[name] == nil
	}
	want, _ := decodePool(r.body) // A bad body is refused when its turn comes.
	return p == nil && !isMachinesMode(want.Mode)
}

// acceptLater puts a create on the timeline, so that it happens even if nobody waits for the answer.
func (s *Sim) acceptLater(handle func() *reply) *reply {
	create := &pendingCreate{delay: s.faults.acceptDelay, answer: make(chan *reply, 1)}
	create.accept = sync.OnceFunc(func() { create.answer <- handle() })
	s.faults.slowAccepts--
	s.faults.pendingCreates = append(s.faults.pendingCreates, create)
	s.after(create.delay, create.accept)
	return &reply{header: http.Header{}, pending: create}
}

// await returns the answer to a create, or nil if its sender has gone.
func (s *Sim) await(ctx context.Context, create *pendingCreate) *reply {
	select {
	case answer := <-create.answer:
		return answer
	case <-ctx.Done():
		return nil
	case <-time.After(create.delay):
		// The timeline is played only when the emulator is called, and there may be no other caller.
		s.lock()
		defer s.mu.Unlock()
		create.accept()
		return <-create.answer
	}
}
