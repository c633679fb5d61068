package machine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// maxRelaunches is how often a launch may collide with others before it counts as a failure.
const maxRelaunches = 5

// relaunch is the state of a claim whose launch collided with another.
// It is kept in memory only, so after a restart the claim finds its machine deleted and is given up. Such a failure does not count against the size.
type relaunch struct {
	count int
	// pending means that the claim may not launch yet. The failed machine must go first, and then a pause runs until notBefore.
	pending   bool
	notBefore time.Time
}

func (c *Controller) relaunchOf(claim *karpv1.NodeClaim) relaunch {
	stored, _ := c.relaunches.Load(claim.UID)
	r, _ := stored.(relaunch)
	return r
}

// noteCollision arranges another launch of a machine that failed in a collision, and reports whether it has.
func (c *Controller) noteCollision(claim *karpv1.NodeClaim, m backend.Machine) bool {
	r := c.relaunchOf(claim)
	if _, collided := errors.AsType[*backend.CollisionError](m.Failure); !collided || r.count >= maxRelaunches {
		return false
	}
	c.relaunches.Store(claim.UID, relaunch{count: r.count + 1, pending: true})
	c.Recorder.Publish(event.Warning(claim, "LaunchDelayed", fmt.Sprintf("Machine %s is deleted and launched again, because %s", m.ID, m.Failure)))
	return true
}

// awaitRelaunch deletes a machine that collided, and returns how long the claim must still wait to launch again.
func (c *Controller) awaitRelaunch(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	r := c.relaunchOf(claim)
	if !r.pending {
		return 0, nil
	}
	if r.notBefore.IsZero() {
		if err := c.DeleteMachine(ctx, c.Client, backend.OwnerOf(claim), ""); !errors.Is(err, backend.ErrNotFound) {
			return c.Resync, err
		}
		// Launches that collided are deleted together, and must not start together again.
		r.notBefore = c.Clock.Now().Add(rand.N(c.Resync << (r.count + 1)))
	}
	wait := r.notBefore.Sub(c.Clock.Now())
	if r.pending = wait > 0; !r.pending {
		c.Inventory.AllowRelaunch(backend.OwnerOf(claim))
	}
	c.relaunches.Store(claim.UID, r)
	return max(wait, 0), nil
}
