package provisioning_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
)

// This file plays the parts of the kubelet, the scheduler and core's lifecycle controller.

func newLoopWith(t *testing.T, objects ...client.Object) *loop {
	return &loop{World: plannertest.New(t, objects...), t: t}
}

// buy runs the loop once, and returns the claims that it made, with their machines launched.
func (l *loop) buy() []*karpv1.NodeClaim {
	l.t.Helper()
	l.Pass(time.Second)
	l.Core.TriggerReconcile()
	_, err := l.Loop.Reconcile(l.Ctx)
	l.Must(err)
	made := lo.Filter(lo.ToSlicePtr(l.Claims()), func(c *karpv1.NodeClaim, _ int) bool { return c.Status.ProviderID == "" })
	l.Launch()
	for _, claim := range made {
		l.Exists(claim)
	}
	return made
}

// wantBuys is buy for a known number of claims.
func (l *loop) wantBuys(n int, when string) []*karpv1.NodeClaim {
	l.t.Helper()
	made := l.buy()
	if len(made) != n {
		l.t.Fatalf("%s: %d claims were made, want %d", when, len(made), n)
	}
	return made
}

// join gives a claim an initialized Node.
func (l *loop) join(claim *karpv1.NodeClaim, changes ...func(*corev1.Node)) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-" + claim.Name, Labels: lo.Assign(claim.Labels, map[string]string{
			karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true", v1alpha1.LabelNodeClaimUID: string(claim.UID),
		})},
		Spec: corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
		Status: corev1.NodeStatus{
			Capacity: claim.Status.Capacity.DeepCopy(), Allocatable: claim.Status.Allocatable.DeepCopy(),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, change := range changes {
		change(node)
	}
	l.Must(l.Client.Create(l.Ctx, node))
	claim.Status.NodeName = node.Name
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	l.Must(l.Client.Status().Update(l.Ctx, claim))
	l.Planner.Cluster.UpdateNodeClaim(claim)
	l.Must(l.Planner.Cluster.UpdateNode(l.Ctx, node))
	return node
}

// remove takes a claim away with its Node and machine.
func (l *loop) remove(claim *karpv1.NodeClaim) {
	l.Must(l.Client.Delete(l.Ctx, claim))
	if l.Exists(claim) {
		claim.Finalizers = nil
		l.Must(l.Client.Update(l.Ctx, claim))
	}
	l.Planner.Cluster.DeleteNodeClaim(claim.Name)
	if name := claim.Status.NodeName; name != "" {
		l.Must(l.Client.Delete(l.Ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
		l.Planner.Cluster.DeleteNode(name)
	}
	l.Fake.Remove(l.Fake.LaunchID(backend.OwnerOf(claim)))
	l.Pass(2 * time.Minute)
}

// startDeleting leaves a claim as it is while its node drains.
func (l *loop) startDeleting(claim *karpv1.NodeClaim) {
	claim.Finalizers = []string{karpv1.TerminationFinalizer}
	l.Must(l.Client.Update(l.Ctx, claim))
	l.Must(l.Client.Delete(l.Ctx, claim))
	l.Exists(claim)
	l.Planner.Cluster.UpdateNodeClaim(claim)
}

func (l *loop) pending() []*corev1.Pod {
	var pods corev1.PodList
	l.Must(l.Client.List(l.Ctx, &pods, client.MatchingFields{"spec.nodeName": ""}))
	return lo.ToSlicePtr(pods.Items)
}

// run binds a pod to a Node, and starts it.
func (l *loop) run(pod *corev1.Pod, node *corev1.Node) {
	l.Must(l.Client.Delete(l.Ctx, pod))
	pod.ResourceVersion, pod.Spec.NodeName, pod.Status = "", node.Name, corev1.PodStatus{Phase: corev1.PodRunning}
	l.Must(l.Client.Create(l.Ctx, pod))
	l.Must(l.Planner.Cluster.UpdatePod(l.Ctx, pod))
}

func (l *loop) end(pod *corev1.Pod) {
	l.Must(l.Client.Delete(l.Ctx, pod))
	l.Planner.Cluster.DeletePod(client.ObjectKeyFromObject(pod))
}

func ownedBy(kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
}

func tainted(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: "example.com/agent", Effect: corev1.TaintEffectNoExecute}}
}

func sizeOf(claim *karpv1.NodeClaim) string { return claim.Labels[corev1.LabelInstanceTypeStable] }
