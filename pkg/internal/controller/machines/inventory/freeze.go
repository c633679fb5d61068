package inventory

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// FrozenError is the refusal of a change during a hold.
type FrozenError struct{ Reason string }

func (e *FrozenError) Error() string { return "on hold, because " + e.Reason }

// DeletionFreeze returns why no machine may be deleted or rebooted now, if so.
func (inv *Inventory) DeletionFreeze(ctx context.Context) string {
	hold := inv.opts.UserFreeze(ctx)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if hold == "" {
		return inv.hold
	}
	inv.settled = time.Time{}
	return hold
}

// PlatformFreeze is the part of Hold that comes from the platform, and stops launches too.
func (inv *Inventory) PlatformFreeze() string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.hold
}

// SafeToAct returns nil if the last poll succeeded and nothing is on hold. Only then may machines be judged.
func (inv *Inventory) SafeToAct(ctx context.Context) error {
	if hold := inv.DeletionFreeze(ctx); hold != "" {
		return &FrozenError{hold}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.listErr != nil {
		return fmt.Errorf("the platform's state is unknown, %w", inv.listErr)
	}
	if inv.settled.IsZero() {
		inv.settled = inv.clock.Now()
	}
	return nil
}

// StateUnknown returns why nothing can be said about one machine, though the rest of the platform may be settled.
func (inv *Inventory) StateUnknown(id backend.MachineID) error {
	if m, _ := inv.Lookup(id); m.State == backend.Unknown {
		return fmt.Errorf("the state of machine %s is unknown, %w", m.ID, m.Failure)
	}
	return nil
}

// SinceRemoval is the time since a machine last went.
func (inv *Inventory) SinceRemoval() time.Duration {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.clock.Since(inv.removed)
}

// SafeToActFor is how long Settled has held without a break. It is zero while it does not.
func (inv *Inventory) SafeToActFor(ctx context.Context) time.Duration {
	if inv.SafeToAct(ctx) != nil {
		return 0
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.settled.IsZero() {
		return 0
	}
	return inv.clock.Since(inv.settled)
}

// SafeToActNow is Settled after a fresh poll. It is for the moment before a node is given up.
func (inv *Inventory) SafeToActNow(ctx context.Context) error {
	inv.mu.Lock()
	pacer, paced := inv.backend.(backend.Pacer)
	took := inv.took
	inv.mu.Unlock()
	// Lists that are slow for want of tokens must leave most of them to launches and deletes. The hold cannot wait.
	spare := paced && 2*took > inv.opts.Poll
	if err := inv.poll(ctx, lo.Ternary(spare, 2*took, inv.opts.Poll)); err != nil {
		return err
	}
	if spare {
		if hold, err := pacer.ReadDeletionFreeze(ctx); err != nil {
			return fmt.Errorf("the platform's state is unknown, %w", err)
		} else if hold != "" {
			return &FrozenError{hold}
		}
	}
	return inv.SafeToAct(ctx)
}
