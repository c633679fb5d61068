package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controllers/loop"
	"github.com/joiner-dev/joiner/pkg/internal/nodes"
)

// vetoes are the annotations by which core can be told to leave a node alone.
var vetoes = []string{karpv1.DoNotDisruptAnnotationKey, karpv1.DoNotRepairAnnotationKey}

// Controller puts core's vetoes on all Nodes during a hold, and on those of a host that does not answer.
// Afterwards it removes those that it set.
type Controller struct {
	loop.Env
	// Recovery is how long a node has after a hold to turn Ready, before repair may see it.
	Recovery time.Duration
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return c.Every(m, "hold", c.Resync, c.Sync)
}

// Sync makes one pass.
func (c *Controller) Sync(ctx context.Context) error {
	allHeld := c.Inventory.Hold(ctx) != ""
	if !allHeld && c.Inventory.Err() != nil {
		return nil //nolint:nilerr // Whether the platform's hold has ended cannot be told.
	}
	settled := c.Inventory.SettledFor(ctx)
	var list corev1.NodeList
	if err := c.Client.List(ctx, &list, client.HasLabels{karpv1.NodeClassLabelKey(c.ClassKind)}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodes, %w", err)
	}
	var errs []error
	for i := range list.Items {
		machine, _ := c.MachineOf(list.Items[i].Spec.ProviderID)
		held := allHeld || c.Inventory.Doubt(machine) != nil
		if !held && !lo.HasKey(list.Items[i].Annotations, v1alpha1.AnnotationHeld) {
			continue
		}
		node := list.Items[i].DeepCopy()
		errs = append(errs, loop.Patch(ctx, c.Client, node, func() {
			if held {
				veto(node)
			} else if nodes.Ready(node) || c.recovered(machine, settled) {
				release(node)
			}
		}))
	}
	return errors.Join(errs...)
}

// recovered reports whether a node has had its time to turn Ready, since both the platform and its own host came back.
func (c *Controller) recovered(machine string, settled time.Duration) bool {
	if _, exists := c.Inventory.Lookup(machine); exists {
		settled = min(settled, c.Inventory.TimeInState(machine))
	}
	return settled >= c.Recovery
}

// overwritten returns the vetoes that Joiner has set, each with the value that it had before, if any.
func overwritten(node *corev1.Node) map[string]string {
	before := map[string]string{}
	// With no record that can be read, every veto is the user's.
	_ = json.Unmarshal([]byte(node.Annotations[v1alpha1.AnnotationHeld]), &before)
	return lo.PickByKeys(before, vetoes)
}

func veto(node *corev1.Node) {
	before := overwritten(node)
	for _, key := range vetoes {
		if value := node.Annotations[key]; value != "true" {
			before[key] = value
			node.Annotations = lo.Assign(node.Annotations, map[string]string{key: "true", v1alpha1.AnnotationHeld: string(lo.Must(json.Marshal(before)))})
		}
	}
}

func release(node *corev1.Node) {
	for key, value := range overwritten(node) {
		if node.Annotations[key] = value; value == "" {
			delete(node.Annotations, key)
		}
	}
	delete(node.Annotations, v1alpha1.AnnotationHeld)
}
