package bench

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/samber/lo"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// playKubelets makes the kwok provider's Nodes behave like the sandbox's: each is Ready when it is created, and
// has a Lease. A webhook sets the status, because a later write would give the floor one more event per node than
// Joiner gets. The sandbox already runs the pods of any Ready Node.
func (tr *track) playKubelets() {
	nodes, err := tr.kube.CoreV1().Nodes().List(tr.t.Context(), metav1.ListOptions{})
	check(tr.t, err)
	model := nodes.Items[0].Status // The only Node so far is the system pool's.

	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var node corev1.Node
		if err := json.Unmarshal(req.Object.Raw, &node); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		node.Status.Conditions, node.Status.Addresses, node.Status.NodeInfo = model.Conditions, model.Addresses, model.NodeInfo
		if !*req.DryRun {
			go tr.holdLease(node.Name)
		}
		return admission.PatchResponseFromRaw(req.Object.Raw, lo.Must(json.Marshal(node)))
	})})
	tr.t.Cleanup(server.Close)

	tr.Create(&admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "kubelet"},
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "kubelet.bench.joiner.dev",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNoneOnDryRun),
			TimeoutSeconds:          new(int32(30)),
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"nodes"}},
			}},
		}},
	})
	tr.Eventually("new nodes are born Ready", time.Minute, func() error {
		node, err := tr.kube.CoreV1().Nodes().Create(tr.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "trial"}},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		return h.Expect(len(node.Status.Conditions) > 0, "the webhook is not in force")
	})
}

// holdLease renews a node's Lease at a kubelet's pace, as the sandbox does.
func (tr *track) holdLease(node string) {
	leases := tr.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &node, LeaseDurationSeconds: new(int32(40))},
	}
	wait.UntilWithContext(tr.t.Context(), func(ctx context.Context) {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		// An update creates a Lease that is missing. After an error, the next one tries again.
		if written, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
			lease = written
		}
	}, 10*time.Second)
}
