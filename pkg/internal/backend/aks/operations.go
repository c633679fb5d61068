package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// causeAttempts is how many looks at a failed machine may wait for its operation to be readable.
const causeAttempts = 3

// outcome asks once how an operation ended. It returns false if that could not be read.
type outcome func(context.Context) (cause *apiError, ok bool)

func outcomeOf[T any](poller *runtime.Poller[T]) outcome {
	return func(ctx context.Context) (*apiError, bool) {
		if _, err := poller.Poll(ctx); err != nil || !poller.Done() { //nolint:bodyclose // The poller has closed it.
			return nil, false //nolint:nilerr // A failed poll says nothing about the operation.
		}
		_, err := poller.Result(ctx)
		if e, ok := errors.AsType[*apiError](explain(err)); ok && e.status == http.StatusOK {
			return e, true
		}
		return nil, err == nil
	}
}

// operations keeps the last operation on each machine. None is polled while it runs: the
// list tells when one has ended, and only then is it asked how.
type operations struct {
	mu        sync.Mutex
	byMachine map[backend.MachineID]*operation
}

type operation struct {
	started time.Time
	deletes bool
	retags  bool

	// turn guards the fields below. It is held across a call to Azure, so a waiter must be able to give up.
	turn     *semaphore.Weighted
	ask      outcome
	askedAt  time.Time
	attempts int
	ended    bool
	cause    *apiError
}

func newOperations() *operations { return &operations{byMachine: map[backend.MachineID]*operation{}} }

func (o *operations) remember(ask outcome, machine backend.MachineID) {
	o.add(&operation{ask: ask}, machine)
}

func (o *operations) rememberRetag(ask outcome, machine backend.MachineID) {
	o.add(&operation{ask: ask, retags: true}, machine)
}

// retagFailed reports whether the last operation on a machine is a change of its tags that is known to have failed.
func (o *operations) retagFailed(ctx context.Context, machine backend.MachineID) bool {
	if op := o.last(machine); op == nil || !op.retags {
		return false
	}
	cause, _ := o.cause(ctx, machine)
	return cause != nil
}

func (o *operations) rememberDelete(ask outcome, machines ...backend.MachineID) {
	o.add(&operation{ask: ask, deletes: true}, machines...)
}

func (o *operations) add(op *operation, machines ...backend.MachineID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	op.started, op.attempts, op.turn = time.Now(), causeAttempts, semaphore.NewWeighted(1)
	for _, id := range machines {
		o.byMachine[id] = op
	}
}

func (o *operations) last(machine backend.MachineID) *operation {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byMachine[machine]
}

// deleted reports whether AKS says that a delete from rememberDelete has succeeded.
func (o *operations) deleted(ctx context.Context, machine backend.MachineID) bool {
	op := o.last(machine)
	if op == nil || !op.deletes || op.turn.Acquire(ctx, 1) != nil {
		return false
	}
	defer op.turn.Release(1)
	if !op.ended && time.Since(op.askedAt) > time.Second {
		op.cause, op.ended = op.ask(ctx)
		op.askedAt = time.Now()
	}
	return op.ended && op.cause == nil
}

// prune forgets the operations of machines that a list, begun at the given time, lacks.
func (o *operations) prune(live sets.Set[backend.MachineID], listed time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, op := range o.byMachine {
		if !live.Has(id) && listed.Sub(op.started) > lo.Ternary(op.deletes, remembered, listLag) {
			delete(o.byMachine, id)
		}
	}
}

// cause returns why a machine failed, if that is known, and false if it is worth asking again.
func (o *operations) cause(ctx context.Context, machine backend.MachineID) (*apiError, bool) {
	op := o.last(machine)
	if op == nil {
		return nil, true
	}
	if op.turn.Acquire(ctx, 1) != nil {
		return nil, false
	}
	defer op.turn.Release(1)
	if !op.ended && op.attempts > 0 {
		op.attempts--
		op.cause, op.ended = op.ask(ctx)
	}
	return op.cause, op.ended || op.attempts == 0
}

// withFailure adds the cause to a failed machine. After a restart only the machine can tell it, and may not.
func (b *Backend) withFailure(ctx context.Context, m backend.Machine, pool *acs.AgentPool) backend.Machine {
	if m.State != backend.Failed {
		return m
	}
	var cause *apiError
	if detail := lo.FromPtr(pool.Properties.Status).ProvisioningError; detail != nil && lo.FromPtr(detail.Code) != "" {
		cause = &apiError{status: http.StatusOK}
		cause.add(bodyOf(detail))
	} else {
		var final bool
		if cause, final = b.operations.cause(ctx, m.ID); !final {
			// The cause decides what to avoid, and is worth one more poll.
			m.State = backend.Updating
			return m
		}
	}
	if cause == nil {
		m.Failure = fmt.Errorf("machine %s is %s, and Azure gives no cause; see the cluster's activity log", m.ID, lo.FromPtr(pool.Properties.ProvisioningState))
		return m
	}
	m.Failure = classify(fmt.Errorf("machine %s failed, %w", m.ID, cause), attempt{
		sku: b.sku(m.Size), zone: m.Zone, capacityType: m.CapacityType,
		reserved: lo.FromPtr(pool.Properties.CapacityReservationGroupID) != "",
	})
	return m
}

func bodyOf(detail *acs.ErrorDetail) errorBody {
	body := errorBody{Code: lo.FromPtr(detail.Code), Message: lo.FromPtr(detail.Message)}
	for _, inner := range lo.Compact(detail.Details) {
		body.Details = append(body.Details, bodyOf(inner))
	}
	return body
}
