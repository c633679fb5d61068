// Package unserved reports the NodeClaims and machines that the controller can no longer look after,
// as when their back end is switched off or they are marked as another cluster's. It deletes nothing.
package unserved

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/object"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/event"
)

// The reasons of the events, which status shows too.
const (
	ReasonBackendOff     = "BackendSwitchedOff"
	ReasonForeign        = "MachineNotOwned"
	ReasonNoProvisioner  = "GPUProvisionerNotReady"
	ReasonHiddenNodePool = "NodePoolNameReserved"
)

const byHand = "Otherwise, delete the machine on the platform yourself, and then remove its NodeClaim and Node with their finalizers."

// knownBackend is a back end that may be switched off.
type knownBackend struct {
	name      string
	classKind schema.GroupKind
	// switchOn is the setting that brings it back.
	switchOn string
}

func knownBackends() []knownBackend {
	return []knownBackend{
		{"aks", object.GVK(&v1alpha1.AzureNodeClass{}).GroupKind(), "add aks to --backends"},
		{"kaito", object.GVK(&kaito.KaitoNodeClass{}).GroupKind(), "set --kaito=true with the aks back end"},
		{"libvirt", object.GVK(&v1alpha1.LibvirtNodeClass{}).GroupKind(), "add libvirt to --backends"},
	}
}

// Source is another controller that finds claims which need a person. It publishes its own events.
type Source interface {
	Unserved() []cost.Unserved
}

// Controller looks at all platforms together. The manager runs it on the leader alone.
type Controller struct {
	Client    client.Reader
	Recorder  events.Recorder
	Platforms platform.Set
	Interval  time.Duration
	// HandedOver, if set, reports whether gpu-provisioner has a Ready pod, and so serves KAITO's claims.
	HandedOver func(context.Context) bool
	// HiddenNodePool, if set, is the name of the NodePool that no controller sees.
	HiddenNodePool string
	Sources        []Source

	found atomic.Pointer[[]cost.Unserved]
}

// Start implements manager.Runnable.
func (c *Controller) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := c.Check(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed looking for nodeclaims that are not served")
		}
	}, c.Interval)
	return nil
}

// Found returns the result of the last pass, which must not be changed.
func (c *Controller) Found() []cost.Unserved { return lo.FromPtr(c.found.Load()) }

// Check makes one pass.
func (c *Controller) Check(ctx context.Context) error {
	var claims karpv1.NodeClaimList
	var nodes corev1.NodeList
	if err := errors.Join(c.Client.List(ctx, &claims, client.UnsafeDisableDeepCopy),
		c.Client.List(ctx, &nodes, client.HasLabels{v1alpha1.LabelNodeClaimUID}, client.UnsafeDisableDeepCopy)); err != nil {
		return fmt.Errorf("listing nodeclaims and nodes, %w", err)
	}
	p := pass{Controller: c, backends: knownBackends(), foreignBefore: sets.New[backend.MachineID]()}
	for _, u := range c.Found() {
		if u.Reason == ReasonForeign {
			p.foreignBefore.Insert(u.Name)
		}
	}
	// It is asked only if there is a claim to hand over.
	p.handedOver = sync.OnceValue(func() bool { return c.HandedOver != nil && c.HandedOver(ctx) })
	claimed := sets.New[string]()
	for i := range claims.Items {
		claim := &claims.Items[i]
		claimed.Insert(string(claim.UID), claim.Status.ProviderID)
		p.checkClaim(ctx, claim)
	}
	claimed.Delete("")
	for i := range nodes.Items {
		if node := &nodes.Items[i]; !claimed.HasAny(node.Labels[v1alpha1.LabelNodeClaimUID], node.Spec.ProviderID) {
			p.checkNode(ctx, node)
		}
	}
	listed := sets.New(lo.Map(p.unserved, func(u cost.Unserved, _ int) string { return u.NodeClaim })...)
	for _, source := range c.Sources {
		p.unserved = append(p.unserved, lo.Reject(source.Unserved(), func(u cost.Unserved, _ int) bool { return listed.Has(u.NodeClaim) })...)
	}
	slices.SortFunc(p.unserved, func(a, b cost.Unserved) int {
		return cmp.Or(cmp.Compare(a.NodeClaim, b.NodeClaim), slices.Compare(a.Nodes, b.Nodes))
	})
	c.found.Store(&p.unserved)
	return nil
}

type pass struct {
	*Controller
	backends []knownBackend
	// foreignBefore names the machines that were another's in the last pass.
	foreignBefore sets.Set[backend.MachineID]
	handedOver    func() bool
	unserved      []cost.Unserved
}

func (p *pass) checkClaim(ctx context.Context, claim *karpv1.NodeClaim) {
	m, launched := cost.Estimate(claim)
	if owner, on := p.Platforms.For(claim.Spec.NodeClassRef); on {
		m.Name = owner.MachineID(claim)
		p.checkOnPlatform(ctx, owner, claim, m, launched)
		return
	}
	// KAITO's claims are not Joiner's business unless it has launched them, nor once gpu-provisioner has taken over.
	ours := claim.Labels[v1alpha1.LabelInstanceCPU] != "" || strings.HasPrefix(claim.Status.ProviderID, "joiner://")
	if kaito.Is(claim) && (!ours || p.handedOver()) {
		return
	}
	ref := claim.Spec.NodeClassRef
	if b, ok := lo.Find(p.backends, func(b knownBackend) bool { return ref != nil && ref.GroupKind() == b.classKind }); ok {
		p.reportOff(b, claim, m, launched)
	}
}

// checkOnPlatform looks at a claim whose back end is on, and reports at most one reason.
func (p *pass) checkOnPlatform(ctx context.Context, owner *platform.Platform, claim *karpv1.NodeClaim, m cost.Machine, launched bool) {
	// A claim that waits for its launch shows its own cause, and a read for each would slow a burst down.
	if launched && !owner.Inventory.OnlyQueued(backend.OwnerOf(claim)) && p.checkOwnership(ctx, owner, claim, m) {
		return
	}
	ofHiddenPool := slices.ContainsFunc(claim.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == "NodePool" && ref.Name == p.HiddenNodePool })
	switch {
	case backend.Yielded(owner.Backend) && !p.handedOver():
		p.report(claim, cost.Unserved{
			Machine: m, Backend: owner.Backend.Name(), Reason: ReasonNoProvisioner,
			Message: "Joiner leaves KAITO's claims to gpu-provisioner, and none of its pods is Ready, so nothing launches or deletes their machines.",
			Remedy:  "Repair gpu-provisioner, or scale it to zero so that Joiner takes over.",
		})
	case ofHiddenPool && claim.DeletionTimestamp.IsZero():
		p.report(claim, cost.Unserved{
			Machine: m, Backend: owner.Backend.Name(), Reason: ReasonHiddenNodePool,
			Message: fmt.Sprintf("Joiner ignores the NodePool %s, whose name is reserved for KAITO, so this node is neither consolidated nor replaced when it drifts.", p.HiddenNodePool),
			Remedy:  "Create the NodePool under another name. Then delete each of these NodeClaims when its pods may move, and last the old NodePool.",
		})
	}
}

// checkNode looks at a Node that Joiner made and that has no claim. Garbage collection has those whose machine is listed.
func (p *pass) checkNode(ctx context.Context, node *corev1.Node) {
	m := cost.Machine{
		Orphan: true, Nodes: []string{node.Name}, NodePool: node.Labels[karpv1.NodePoolLabelKey],
		Size: node.Labels[corev1.LabelInstanceTypeStable], CapacityType: node.Labels[karpv1.CapacityTypeLabelKey],
	}
	for _, owner := range p.Platforms {
		if name, ok := owner.MachineOf(node.Spec.ProviderID); ok {
			m.Name = name
			p.checkOwnership(ctx, owner, node, m)
			return
		}
	}
	b, ok := lo.Find(p.backends, func(b knownBackend) bool { return lo.HasKey(node.Labels, karpv1.NodeClassLabelKey(b.classKind)) })
	if ok && !slices.ContainsFunc(p.Platforms, func(on *platform.Platform) bool { return on.ClassKind == b.classKind }) {
		p.reportOff(b, node, m, true)
	}
}

func (p *pass) reportOff(b knownBackend, obj client.Object, m cost.Machine, billed bool) {
	p.report(obj, cost.Unserved{
		Machine: m, Backend: b.name, Billed: billed, Reason: ReasonBackendOff,
		Message: fmt.Sprintf("The %s back end is switched off, so Joiner launches, repairs and deletes none of its machines.", b.name),
		Remedy:  fmt.Sprintf("To have it served or removed, %s. %s", b.switchOn, byHand),
	})
}

// checkOwnership asks the platform only about a machine that its list lacks. It returns whether it has reported the machine.
func (p *pass) checkOwnership(ctx context.Context, owner *platform.Platform, obj client.Object, m cost.Machine) bool {
	known, listed := owner.Inventory.Lookup(m.Name)
	err := known.Failure
	if !listed {
		if err = owner.Inventory.Err(); err == nil {
			_, err = owner.Inventory.Confirm(ctx, m.Name, p.Interval)
		}
	}
	// A read that fails must not end an alert.
	unsure := !listed && err != nil && !errors.Is(err, backend.ErrNotFound)
	if !errors.Is(err, backend.ErrForeign) && (!unsure || !p.foreignBefore.Has(m.Name)) {
		return false
	}
	p.report(obj, cost.Unserved{
		Machine: m, Backend: owner.Backend.Name(), Billed: !listed, Reason: ReasonForeign,
		Message: "The machine exists and is not marked as this cluster's, so Joiner neither repairs nor deletes it.",
		Remedy:  lo.Ternary(owner.Backend.Name() == "libvirt", "Set --libvirt-cluster-id back to the value that the machine was made with.", "Restore the machine's joiner.dev tags.") + " " + byHand,
	})
	return true
}

func (p *pass) report(obj client.Object, u cost.Unserved) {
	p.unserved = append(p.unserved, u)
	p.Recorder.Publish(event.Warning(obj, u.Reason, u.Message+" "+u.Remedy))
}
