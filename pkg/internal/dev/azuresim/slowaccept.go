package azuresim

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"
)

// pendingCreate is a create request that the fault slow-accept delays: the client has sent it, and AKS has not yet seen it.
type pendingCreate struct {
	delay time.Duration
	// accept handles the request. Only its first call has an effect, and the caller must hold the lock.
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
	want, _ := decodePool(r.body) // A bad body is refused later, when the request is handled.
	return p == nil && !isMachinesMode(want.Mode)
}

// acceptLater schedules a create on the timeline, so that it takes effect even if the client stops waiting for the answer.
func (s *Sim) acceptLater(handle func() *reply) *reply {
	create := &pendingCreate{delay: s.faults.acceptDelay, answer: make(chan *reply, 1)}
	create.accept = sync.OnceFunc(func() { create.answer <- handle() })
	s.faults.slowAccepts--
	s.faults.pendingCreates = append(s.faults.pendingCreates, create)
	s.after(create.delay, create.accept)
	return &reply{header: http.Header{}, pending: create}
}

// await returns the answer to a delayed create, or nil if the client disconnects first.
func (s *Sim) await(ctx context.Context, create *pendingCreate) *reply {
	select {
	case answer := <-create.answer:
		return answer
	case <-ctx.Done():
		return nil
	case <-time.After(create.delay):
		// The timeline advances only when the emulator is called, and there may be no other caller, so accept the create here.
		s.lockAndAdvance()
		defer s.mu.Unlock()
		create.accept()
		return <-create.answer
	}
}
