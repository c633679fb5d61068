package safeguards

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/nodes"
)

// vetoes are the annotations by which core is told to leave a node alone.
var vetoes = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true", karpv1.DoNotRepairAnnotationKey: "true"}

// Controller marks all Nodes as held during a hold, and those of a host that does not answer. Guard acts on the mark.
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
	allHeld := c.Inventory.DeletionFreeze(ctx) != ""
	if !allHeld && c.Inventory.Err() != nil {
		return nil //nolint:nilerr // Whether the platform's hold has ended cannot be told.
	}
	settled := c.Inventory.SafeToActFor(ctx)
	var list corev1.NodeList
	if err := c.Client.List(ctx, &list, client.HasLabels{karpv1.NodeClassLabelKey(c.ClassKind)}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodes, %w", err)
	}
	var errs []error
	for i := range list.Items {
		machine, _ := c.MachineOf(list.Items[i].Spec.ProviderID)
		held := allHeld || c.Inventory.StateUnknown(machine) != nil
		if !held && !nodes.Held(&list.Items[i]) {
			continue
		}
		node := list.Items[i].DeepCopy()
		over := !held && (nodes.Ready(node) || c.recovered(machine, settled))
		errs = append(errs, c.syncNode(ctx, node, over))
	}
	return errors.Join(errs...)
}

// syncNode marks a Node as held, or releases it if its hold is over.
func (c *Controller) syncNode(ctx context.Context, node *corev1.Node, over bool) error {
	claim, drainErr := heldDrain(ctx, c.Client, platform.Set{c.Platform}, node)
	if over && drainErr == nil {
		var moved bool
		moved, drainErr = c.restartGracePeriod(ctx, claim, node)
		over = !moved
	} else if claim != nil {
		machine, _ := c.MachineOf(node.Spec.ProviderID)
		cause := lo.Ternary(c.Inventory.StateUnknown(machine) != nil, "its machine's host does not answer", "the node still has time to turn Ready")
		c.Recorder.Publish(event.Warning(claim, "DrainHeld", fmt.Sprintf("The claim is deleted, and node %s is drained only once the hold has ended, because %s",
			node.Name, cmp.Or(c.Inventory.DeletionFreeze(ctx), cause))))
	}
	return errors.Join(drainErr, loop.Patch(ctx, c.Client, node, func() {
		removeStoredVetoes(node)
		if over && drainErr == nil {
			delete(node.Annotations, v1alpha1.AnnotationHeld)
		} else {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, v1alpha1.AnnotationHeld, "true")
		}
	}))
}

// recovered reports whether a node has had its time to turn Ready, since both the platform and its own host came back.
func (c *Controller) recovered(machine string, settled time.Duration) bool {
	if _, exists := c.Inventory.Lookup(machine); exists {
		settled = min(settled, c.Inventory.TimeInState(machine))
	}
	return settled >= c.Recovery
}

// removeStoredVetoes undoes a hold of version 0.1, which wrote the vetoes on the Node. Its mark lists them as JSON, each with the value that it replaced.
func removeStoredVetoes(node *corev1.Node) {
	var replaced map[string]string
	// Any other mark means that every veto is the user's.
	_ = json.Unmarshal([]byte(node.Annotations[v1alpha1.AnnotationHeld]), &replaced)
	for key, before := range replaced {
		if written, isVeto := vetoes[key]; !isVeto || node.Annotations[key] != written {
			continue
		}
		if node.Annotations[key] = before; before == "" {
			delete(node.Annotations, key)
		}
	}
}
