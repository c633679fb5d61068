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
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// causeAttempts is how many looks at a failed pool may wait for its operation to be readable.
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

// operations keeps the last operation on each pool. None is polled while it runs: the
// list of pools tells when one has failed, and only then is it asked for the cause.
type operations struct {
	mu     sync.Mutex
	byPool map[string]*operation
}

type operation struct {
	started time.Time

	mu       sync.Mutex
	ask      outcome
	attempts int
	cause    *apiError
}

func newOperations() *operations { return &operations{byPool: map[string]*operation{}} }

func (o *operations) remember(pool string, ask outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byPool[pool] = &operation{started: time.Now(), ask: ask, attempts: causeAttempts}
}

// prune forgets the operations, begun before the given time, of pools that are gone.
func (o *operations) prune(live sets.Set[string], before time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, op := range o.byPool {
		if !live.Has(name) && op.started.Before(before) {
			delete(o.byPool, name)
		}
	}
}

// cause returns why a pool failed, if that is known, and false if it is worth asking again.
func (o *operations) cause(ctx context.Context, pool string) (*apiError, bool) {
	o.mu.Lock()
	op := o.byPool[pool]
	o.mu.Unlock()
	if op == nil {
		return nil, true
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.attempts > 0 {
		op.attempts--
		if cause, ok := op.ask(ctx); ok {
			op.cause, op.attempts = cause, 0
		}
	}
	return op.cause, op.attempts == 0
}

// withFailure adds the cause to a failed machine. After a restart only the pool can tell it, and may not.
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
		if cause, final = b.operations.cause(ctx, m.Name); !final {
			// The cause decides what to avoid, and is worth one more poll.
			m.State = backend.Updating
			return m
		}
	}
	if cause == nil {
		m.Failure = fmt.Errorf("agent pool %s is %s, and Azure gives no cause; see the cluster's activity log", m.Name, lo.FromPtr(pool.Properties.ProvisioningState))
		return m
	}
	m.Failure = classify(fmt.Errorf("agent pool %s failed, %w", m.Name, cause), attempt{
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
