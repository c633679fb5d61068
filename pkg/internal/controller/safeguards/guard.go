// Package safeguards decides when core may not delete, drain or reboot a node, or mark it as drifted.
// Package corecompat puts these questions. It may import corecompat and the controller's shared parts, but no loop.
package safeguards

import (
	"context"
	"errors"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// Guard returns the client for core that applies all safeguards. Core's veto annotations alone would
// not stop expiry, a disruption command that is under way, or core's reaction to a deleted claim.
func Guard(c client.Client, clk clock.Clock, platforms platform.Set) client.Client {
	g := guard{c, clk, platforms}
	c = corecompat.ShowVetoes(c, nodes.Held)
	c = corecompat.GuardDeletes(c, g.mayDelete)
	c = corecompat.GuardDrains(c, g.mayBeginDrain, g.mayDrain)
	return corecompat.GuardConditions(c, g.mayReboot, g.ignoreDrift)
}

type guard struct {
	client.Client
	clock     clock.Clock
	platforms platform.Set
}

// mayDelete lets core delete a registered claim only while its platform can be read and deletions are not frozen.
func (g guard) mayDelete(ctx context.Context, claim *karpv1.NodeClaim) error {
	if corecompat.InDisruptionCommand(ctx) {
		if err := g.mayEvict(ctx, claim); errors.Is(err, errProtected) {
			// The job may run for days, and core would keep the replacement idle meanwhile.
			return corecompat.EndCommand(err)
		} else if err != nil {
			return err
		}
	}
	p, ours := g.platforms.For(claim.Spec.NodeClassRef)
	if !ours {
		return nil
	}
	if err := g.refuseFalseSurplus(ctx, claim); err != nil || !loop.Registered(claim) {
		return err
	}
	return errors.Join(p.Inventory.SafeToActNow(ctx), p.Inventory.StateUnknown(p.MachineID(claim)), g.stillBroken(ctx, claim), g.awaitWorkingReplacement(ctx, p, claim))
}
