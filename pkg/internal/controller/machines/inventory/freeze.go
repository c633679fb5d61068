package inventory

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// FrozenError refuses a change during a deletion freeze.
type FrozenError struct{ Reason string }

func (e *FrozenError) Error() string { return "on hold, because " + e.Reason }

// DeletionFreeze returns why no machine may be deleted or rebooted now, if so.
func (inv *Inventory) DeletionFreeze(ctx context.Context) string {
	freeze := inv.opts.UserFreeze(ctx)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if freeze == "" {
		return inv.freeze
	}
	inv.safeSince = time.Time{}
	return freeze
}

// PlatformFreeze returns the reason of a deletion freeze that comes from the platform. Unlike the user's freeze, it stops launches too.
func (inv *Inventory) PlatformFreeze() string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.freeze
}

// SafeToAct returns nil if the last poll succeeded and deletions are not frozen. Only then may a caller take a machine for gone, broken or drifted.
func (inv *Inventory) SafeToAct(ctx context.Context) error {
	if freeze := inv.DeletionFreeze(ctx); freeze != "" {
		return &FrozenError{freeze}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.listErr != nil {
		return fmt.Errorf("the platform's state is unknown, %w", inv.listErr)
	}
	if inv.safeSince.IsZero() {
		inv.safeSince = inv.clock.Now()
	}
	return nil
}

// StateUnknown returns an error if one machine's state cannot be read, as when its host is silent, though the rest of the platform may answer.
func (inv *Inventory) StateUnknown(id backend.MachineID) error {
	if m, _ := inv.Lookup(id); m.State == backend.Unknown {
		return fmt.Errorf("the state of machine %s is unknown, %w", m.ID, m.Failure)
	}
	return nil
}

// SinceRemoval is the time since a machine last disappeared.
func (inv *Inventory) SinceRemoval() time.Duration {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.clock.Since(inv.removed)
}

// SafeToActFor is how long SafeToAct has succeeded without a break. It is zero while SafeToAct fails.
func (inv *Inventory) SafeToActFor(ctx context.Context) time.Duration {
	if inv.SafeToAct(ctx) != nil {
		return 0
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.safeSince.IsZero() {
		return 0
	}
	return inv.clock.Since(inv.safeSince)
}

// SafeToActNow is SafeToAct after a fresh poll. Callers use it just before they give a node up.
func (inv *Inventory) SafeToActNow(ctx context.Context) error {
	inv.mu.Lock()
	pacer, paced := inv.backend.(backend.RateLimited)
	took := inv.took
	inv.mu.Unlock()
	// If the rate limit slows lists down, accept an older list, so that launches and deletes keep most of the limit.
	// The platform's deletion freeze must be current, so a separate call then reads it.
	slowLists := paced && 2*took > inv.opts.Poll
	if err := inv.poll(ctx, lo.Ternary(slowLists, 2*took, inv.opts.Poll)); err != nil {
		return err
	}
	if slowLists {
		if freeze, err := pacer.ReadDeletionFreeze(ctx); err != nil {
			return fmt.Errorf("the platform's state is unknown, %w", err)
		} else if freeze != "" {
			return &FrozenError{freeze}
		}
	}
	return inv.SafeToAct(ctx)
}
