package kubelet

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const (
	drainInterval = time.Second
	// registrars is how many Nodes are created at once.
	registrars = 16
)

// heartbeats renews the leases of the nodes that it holds.
type heartbeats interface {
	TryHold(node string)
	ReleaseHold(node string)
}

// mirror writes the platform's VMs into Nodes. It never touches a Node that it did not register.
type mirror struct {
	kube     kubernetes.Interface
	platform Platform
	leases   heartbeats
	nodes    corelisters.NodeLister
	pods     cache.Indexer
	machines map[string]*machine
}

// machine is what the mirror remembers of a VM that has registered.
type machine struct {
	// written is the VM as its Node last showed it.
	written azuresim.VM
	// checked is the cache's Node that was last held against it.
	checked *corev1.Node
	// lost is set once the Node shows that the VM is gone.
	lost      bool
	lastDrain time.Time
	// slice is the ResourceSlice that was published, if any.
	slice *resourcev1.ResourceSlice
}

func (m *mirror) sync(ctx context.Context) {
	report := func(node string, err error) {
		// A stale read is put right by the next pass.
		if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			slog.Error("syncing a node", "node", node, "error", err)
		}
	}
	gone := sets.KeySet(m.machines)
	var booted []azuresim.VM
	for _, vm := range m.platform.VMs() {
		gone.Delete(vm.NodeName)
		if node, err := m.nodes.Get(vm.NodeName); err == nil {
			report(vm.NodeName, m.run(ctx, node, vm))
			continue
		}
		m.leases.ReleaseHold(vm.NodeName)
		// A kubelet registers once for each boot, so a Node that was deleted stays deleted.
		if state := m.machines[vm.NodeName]; state == nil || state.written.BootID != vm.BootID {
			booted = append(booted, vm)
		}
	}
	for i, err := range m.register(ctx, booted) {
		report(booted[i].NodeName, err)
	}
	for name := range gone {
		report(name, m.retire(ctx, name))
	}
}

// register creates Nodes side by side, as separate kubelets do, and returns the outcome for each.
func (m *mirror) register(ctx context.Context, vms []azuresim.VM) []error {
	errs := make([]error, len(vms))
	workqueue.ParallelizeUntil(ctx, registrars, len(vms), func(i int) {
		_, errs[i] = m.kube.CoreV1().Nodes().Create(ctx, newNode(vms[i], metav1.Now()), metav1.CreateOptions{})
	})
	for i, vm := range vms {
		if errs[i] == nil {
			state := m.remember(vm.NodeName)
			*state = machine{written: vm, slice: state.slice}
		}
	}
	return errs
}

func (m *mirror) remember(node string) *machine {
	if m.machines[node] == nil {
		m.machines[node] = &machine{}
	}
	return m.machines[node]
}

// run is one pass of a registered VM's kubelet.
func (m *mirror) run(ctx context.Context, node *corev1.Node, vm azuresim.VM) error {
	state := m.remember(vm.NodeName)
	m.leases.TryHold(vm.NodeName)
	if vm.Reimages > state.written.Reimages {
		if err := m.wipe(ctx, vm.NodeName); err != nil {
			return err
		}
	}
	// Most passes find nothing new. The VM's maps are shared between passes, so this is cheap.
	if state.checked != node || state.lost || !reflect.DeepEqual(state.written, vm) {
		if err := m.update(ctx, node, state.written, vm); err != nil {
			return err
		}
		state.written, state.checked, state.lost = vm, node, false
	}
	if err := m.publish(ctx, state, node, vm.Devices); err != nil {
		return err
	}
	if vm.Draining && time.Since(state.lastDrain) >= drainInterval {
		state.lastDrain = time.Now()
		return m.drain(ctx, vm.NodeName)
	}
	return nil
}

func (m *mirror) update(ctx context.Context, node *corev1.Node, was, vm azuresim.VM) (err error) {
	nodes := m.kube.CoreV1().Nodes()
	// A change is applied once, so it must not be judged against a cache that lags.
	if !reflect.DeepEqual(was, vm) {
		if node, err = nodes.Get(ctx, node.Name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	want := node.DeepCopy()
	if setSpec(want, was, vm); !equality.Semantic.DeepEqual(node, want) {
		if node, err = nodes.Update(ctx, want, metav1.UpdateOptions{}); err != nil {
			return err
		}
		want = node.DeepCopy()
	}
	if setStatus(want, was, vm, metav1.Now()); !equality.Semantic.DeepEqual(node.Status, want.Status) {
		_, err = nodes.UpdateStatus(ctx, want, metav1.UpdateOptions{})
	}
	return err
}

// drain evicts a node's pods as an AKS upgrade does: within their disruption budgets.
func (m *mirror) drain(ctx context.Context, node string) error {
	var errs []error
	for _, pod := range workloadsOn(m.pods, node) {
		if pod.DeletionTimestamp != nil {
			continue
		}
		// The client would sit out a budget's Retry-After, and hold up every other node.
		err := m.kube.CoreV1().RESTClient().Post().MaxRetries(0).
			Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(&policyv1.Eviction{
				ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
				DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
			}).Do(ctx).Error()
		// The API server refuses with a 500 to evict a pod that is under two budgets.
		refused := apierrors.IsTooManyRequests(err) || err != nil && strings.Contains(err.Error(), "more than one PodDisruptionBudget")
		if !refused && !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// wipe removes the pods that a reimage has ended, because no drain moved them first.
func (m *mirror) wipe(ctx context.Context, node string) error {
	var errs []error
	for _, pod := range workloadsOn(m.pods, node) {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		if err := m.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options); !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// retire does what the node controller and the cloud controller do once a VM is gone.
func (m *mirror) retire(ctx context.Context, name string) error {
	m.leases.ReleaseHold(name)
	state, nodes := m.machines[name], m.kube.CoreV1().Nodes()
	if !state.lost {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			setLost(node, metav1.Now())
			_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		state.lost = true
	}
	if m.platform.KeepsNodes() {
		return nil
	}
	if err := nodes.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	delete(m.machines, name)
	return nil
}
