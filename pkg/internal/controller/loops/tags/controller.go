// Package tags keeps a machine's tags in line with its NodeClass, without replacing the machine, and restores lost ownership tags.
// It may import controller/loop, controller/platform and what lies below them, but no other loop.
package tags

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/drift"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/launch"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// Controller compares the wanted, last applied and live tags, so that it never removes a tag that someone else added.
type Controller struct {
	loop.Env
}

// Register adds the controller to a manager, if the back end has tags.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	if _, ok := c.Backend.(backend.Tagger); !ok {
		return nil
	}
	return c.ForClaims(m, "tags", loop.Interest{Claims: loop.Registered}, c)
}

// Reconcile records a new tag's key on the claim before it writes the tag, and forgets an old key only once the tag is seen to be gone.
// So no crash can leave a tag that nobody removes.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	m, ok := c.Machine(claim)
	// The OwnershipController restores lost ownership tags first. After a failed upgrade, any write would resume the upgrade.
	if !ok || m.State.Changing() || m.TagsLost || m.UpgradeFailed || !loop.Registered(claim) || !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	class, err := c.Class(ctx, c.Client, claim.Spec.NodeClassRef)
	if err != nil || drift.Paused(class) {
		return reconcile.Result{}, err
	}
	tagger := c.Backend.(backend.Tagger)
	wanted, applied := tagger.Tags(class), launch.AppliedTags(claim)
	if len(wanted)+len(applied) == 0 {
		return reconcile.Result{}, nil
	}
	ch := diff(wanted, applied, m.Tags)
	if err := loop.Patch(ctx, c.Client, claim, func() { launch.SetAppliedTags(claim, slices.Concat(lo.Keys(wanted), ch.removed)) }); err != nil || ch.empty() {
		return reconcile.Result{}, err
	}
	if c.Inventory.SafeToAct(ctx) != nil {
		return c.Again(), nil //nolint:nilerr // The NodeClass's conditions already report the error.
	}
	if err := c.Inventory.Update(ctx, m.ID, func(ctx context.Context, m backend.Machine) error {
		return tagger.Retag(ctx, m, lo.PickByKeys(wanted, slices.Concat(ch.added, ch.changed)), ch.removed)
	}); err != nil {
		c.Recorder.Publish(event.Warning(claim, "TagUpdateFailed", fmt.Sprintf("The tags are not updated yet, and Joiner keeps trying: %s", err)))
		return reconcile.Result{}, err
	}
	c.Recorder.Publish(event.Normal(claim, "TagsUpdated", ch.String()))
	return reconcile.Result{}, nil
}

// changes holds sorted tag keys.
type changes struct {
	added, changed, removed []string
}

// diff compares keys without case, as platforms do.
func diff(wanted map[string]string, applied []string, live map[string]string) changes {
	fold := func(_, key string) string { return strings.ToLower(key) }
	live = lo.MapKeys(live, fold)
	var ch changes
	kept := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		switch value, exists := live[strings.ToLower(key)]; {
		case kept[strings.ToLower(key)]:
			// A second spelling of a key is skipped, because the platform could never hold both values.
		case !exists:
			ch.added = append(ch.added, key)
		case value != wanted[key]:
			ch.changed = append(ch.changed, key)
		}
		kept[strings.ToLower(key)] = true
	}
	for _, key := range slices.Sorted(slices.Values(applied)) {
		if folded := strings.ToLower(key); lo.HasKey(live, folded) && !kept[folded] {
			ch.removed = append(ch.removed, key)
		}
	}
	return ch
}

func (c changes) empty() bool { return len(c.added)+len(c.changed)+len(c.removed) == 0 }

// String leaves the values out, which may be confidential.
func (c changes) String() string {
	part := func(verb string, keys []string) string {
		return lo.Ternary(len(keys) == 0, "", verb+" "+strings.Join(keys, ", "))
	}
	return "Tags " + strings.Join(lo.Compact([]string{part("added", c.added), part("changed", c.changed), part("removed", c.removed)}), "; ")
}
