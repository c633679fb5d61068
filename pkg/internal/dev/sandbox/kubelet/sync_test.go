package kubelet

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// world is a platform and a cluster with a nodeSyncer between them.
type world struct {
	t      *testing.T
	vms    []azuresim.VM
	keep   bool
	leased map[string]bool
	kube   *fake.Clientset
	cache  cache.Indexer
	syncer *nodeSyncer
}

func (w *world) VMs() []azuresim.VM        { return w.vms }
func (w *world) KeepsNodes() bool          { return w.keep }
func (*world) WatchPods(func(string) bool) {}
func (w *world) TryHold(node string)       { w.leased[node] = true }
func (w *world) ReleaseHold(node string)   { delete(w.leased, node) }

func (w *world) VM(node string) (azuresim.VM, bool) {
	if i := slices.IndexFunc(w.vms, func(vm azuresim.VM) bool { return vm.NodeName == node }); i >= 0 {
		return w.vms[i], true
	}
	return azuresim.VM{}, false
}

// newWorld starts with one registered VM.
func newWorld(t *testing.T) *world {
	w := &world{
		t: t, vms: []azuresim.VM{testVM()}, leased: map[string]bool{},
		kube: fake.NewClientset(), cache: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil),
	}
	w.syncer = &nodeSyncer{
		kube: w.kube, platform: w, leases: w, states: map[string]*nodeState{},
		nodes: corelisters.NewNodeLister(w.cache),
		pods:  cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{byNode: indexByNode}),
	}
	w.settle()
	return w
}

// settle runs two passes, each on a fresh cache, and returns the VM's Node or nil.
func (w *world) settle() *corev1.Node {
	for range 2 {
		w.refresh()
		w.syncer.sync(w.t.Context())
	}
	w.refresh()
	node, _ := w.syncer.nodes.Get("node")
	return node
}

func (w *world) refresh() {
	list, err := w.kube.CoreV1().Nodes().List(w.t.Context(), metav1.ListOptions{})
	var objects []any
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	if err := errors.Join(err, w.cache.Replace(objects, "")); err != nil {
		w.t.Fatal(err)
	}
}

func TestRegistersAndThenStaysQuiet(t *testing.T) {
	w := newWorld(t)
	if node := w.settle(); node == nil || node.Spec.ProviderID != "azure:///vm" || !isReady(node) || !w.leased["node"] {
		t.Fatalf("got node %v and leases %v", node, w.leased)
	}
	w.kube.ClearActions()
	w.syncer.sync(t.Context())
	if calls := w.kube.Actions(); len(calls) > 0 {
		t.Errorf("an idle pass made calls: %v", calls)
	}
}

func TestDeletedNodeReturnsOnlyWithAReboot(t *testing.T) {
	w := newWorld(t)
	if err := w.kube.CoreV1().Nodes().Delete(t.Context(), "node", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	if w.settle() != nil || w.leased["node"] {
		t.Fatal("the node or its lease is back")
	}
	w.vms[0].BootID = "second"
	if node := w.settle(); node == nil || node.Status.NodeInfo.BootID != "second" || !w.leased["node"] {
		t.Errorf("after a reboot: got node %v and leases %v", node, w.leased)
	}
}

func TestInitializationTaintsAreNotPutBack(t *testing.T) {
	w := newWorld(t)
	own := w.settle().Spec.Taints
	if err := w.kube.CoreV1().Nodes().Delete(t.Context(), "node", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	taint := corev1.Taint{Key: "warming-up", Effect: corev1.TaintEffectNoSchedule}
	w.vms[0].BootID, w.vms[0].InitializationTaints = "second", append([]corev1.Taint{taint}, own...)
	before := w.settle()
	if !slices.Equal(before.Spec.Taints, w.vms[0].InitializationTaints) {
		t.Fatalf("registered with %v", before.Spec.Taints)
	}
	after := before.DeepCopy()
	after.Spec.Taints = own
	if err := checkUpdate(w.vms[0], before, after); err != nil {
		t.Errorf("the webhook denies the removal: %v", err)
	}
	after.Spec.Taints = nil
	if _, err := w.kube.CoreV1().Nodes().Update(t.Context(), after, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	w.vms[0].BootID = "third"
	if got := w.settle().Spec.Taints; !slices.Equal(got, own) {
		t.Errorf("after all were removed: got %v, want %v", got, own)
	}
}

func TestGoneVM(t *testing.T) {
	w := newWorld(t)
	stranger := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}}
	if err := w.kube.Tracker().Add(stranger); err != nil {
		t.Fatal(err)
	}
	w.vms, w.keep = nil, true
	node := w.settle()
	if node == nil || w.leased["node"] {
		t.Fatalf("while nodes are kept: got node %v and leases %v", node, w.leased)
	}
	if got := node.Status.Conditions[conditionIndex(node.Status.Conditions, corev1.NodeReady)].Status; got != corev1.ConditionUnknown {
		t.Errorf("Ready is %s", got)
	}
	w.keep = false
	if w.settle(); !slices.Equal(w.cache.ListKeys(), []string{"stranger"}) {
		t.Errorf("left %v", w.cache.ListKeys())
	}
}

func TestDrainingCordons(t *testing.T) {
	w := newWorld(t)
	for _, draining := range []bool{true, false} {
		w.vms[0].Draining = draining
		if got := w.settle().Spec.Unschedulable; got != draining {
			t.Errorf("draining: %t, cordoned: %t", draining, got)
		}
	}
}

func TestAgentRemovesItsTaints(t *testing.T) {
	w := newWorld(t)
	node := w.settle().DeepCopy()
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "agent", Effect: "NoSchedule"}, corev1.Taint{Key: "agent", Effect: "NoExecute"})
	if _, err := w.kube.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	if got := w.settle().Spec.Taints; len(got) != 3 {
		t.Errorf("before the agent runs: got %v", got)
	}
	w.vms[0].RemovedTaintKey = "agent"
	if got := w.settle().Spec.Taints; !slices.Equal(got, w.vms[0].Taints) {
		t.Errorf("once it runs: got %v", got)
	}
}

func TestReimageEndsThePodsThatWereNotDrained(t *testing.T) {
	w := newWorld(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "train", Namespace: "default"}, Spec: corev1.PodSpec{NodeName: "node"}}
	if err := errors.Join(w.kube.Tracker().Add(pod), w.syncer.pods.Add(pod)); err != nil {
		t.Fatal(err)
	}
	lives := func() bool {
		_, err := w.kube.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		return err == nil
	}
	w.vms[0].Cordoned, w.vms[0].BootID = true, "second"
	if !w.settle().Spec.Unschedulable || !lives() {
		t.Error("after a cordon and a reboot, the node must be cordoned and the pod alive")
	}
	w.vms[0].Cordoned, w.vms[0].Reimages = false, 1
	if w.settle().Spec.Unschedulable || lives() {
		t.Error("after a reimage, the node must be open and the pod gone")
	}
}

func TestDrainEvictsWorkloadsAndAcceptsBudgets(t *testing.T) {
	requests := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		requests <- r.URL.Path
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	m := newWorld(t).syncer
	m.kube = kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})
	for node, pods := range map[string][]metav1.ObjectMeta{
		"other": {{Name: "elsewhere"}},
		"node": {
			{Name: "web", Namespace: "default"},
			{Name: "leaving", DeletionTimestamp: &later},
			{Name: "agent", OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}},
		},
	} {
		for _, meta := range pods {
			if err := m.pods.Add(&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node}}); err != nil {
				t.Fatal(err)
			}
		}
	}
	if err := m.drain(t.Context(), "node"); err != nil || len(requests) != 1 {
		t.Fatalf("got %v after %d requests, want one request", err, len(requests))
	}
	if got, want := <-requests, "/api/v1/namespaces/default/pods/web/eviction"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
