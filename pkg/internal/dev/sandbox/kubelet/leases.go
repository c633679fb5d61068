package kubelet

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kwok "sigs.k8s.io/kwok/pkg/kwok/controllers"
)

// startLeases has kwok renew node leases, at a kubelet's default pace.
func startLeases(ctx context.Context, kube kubernetes.Interface, factory informers.SharedInformerFactory) (heartbeats, error) {
	nodes := factory.Core().V1().Nodes().Lister()
	leases := factory.Coordination().V1().Leases().Lister().Leases(corev1.NamespaceNodeLease)
	controller, err := kwok.NewNodeLeaseController(kwok.NodeLeaseControllerConfig{
		TypedClient:          kube,
		HolderIdentity:       "joiner-sandbox",
		LeaseDurationSeconds: 40,
		LeaseParallelism:     2,
		RenewInterval:        10 * time.Second,
		RenewIntervalJitter:  0.04,
		GetLease: func(node string) (*coordinationv1.Lease, bool) {
			lease, err := leases.Get(node)
			return lease, err == nil
		},
		// Make the Node own its Lease, so that both are deleted together.
		MutateLeaseFunc: func(lease *coordinationv1.Lease) error {
			node, err := nodes.Get(lease.Name)
			if err != nil {
				return err
			}
			lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	return controller, controller.Start(ctx)
}
