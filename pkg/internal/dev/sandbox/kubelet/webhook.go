package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const webhookName = "aks-node-validating-webhook.azmk8s.io"

// Webhook denies, as AKS does, an update that removes or changes a pool's label or taint, or adds a label under AKS's prefix.
func Webhook(platform Platform) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var before, after corev1.Node
		if err := errors.Join(json.Unmarshal(req.OldObject.Raw, &before), json.Unmarshal(req.Object.Raw, &after)); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		if vm, found := platform.VM(before.Name); found {
			if err := checkUpdate(vm, &before, &after); err != nil {
				return admission.Denied(err.Error())
			}
		}
		return admission.Allowed("")
	})}
}

func checkUpdate(vm azuresim.VM, before, after *corev1.Node) error {
	for _, key := range slices.Sorted(maps.Keys(vm.Labels)) {
		old, had := before.Labels[key]
		if value, has := after.Labels[key]; had && (!has || value != old) {
			return fmt.Errorf("label %q is set by AKS or by agent pool %q, and cannot be changed or removed through the Kubernetes API", key, vm.Pool)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after.Labels)) {
		if _, had := before.Labels[key]; !had && strings.HasPrefix(key, azuresim.LabelPrefix) {
			return fmt.Errorf("label %q has a prefix that is reserved for AKS, and cannot be added through the Kubernetes API", key)
		}
	}
	for _, taint := range vm.Taints {
		had, has := taintIndex(before.Spec.Taints, taint), taintIndex(after.Spec.Taints, taint)
		if had >= 0 && (has < 0 || after.Spec.Taints[has].Value != before.Spec.Taints[had].Value) {
			return fmt.Errorf("taint %q is set by AKS or by agent pool %q, and cannot be changed or removed through the Kubernetes API", taint.ToString(), vm.Pool)
		}
	}
	return nil
}

// RegisterWebhook makes the API server call Webhook for each change of a Node's labels or taints, except those by exemptUser.
func RegisterWebhook(ctx context.Context, kube kubernetes.Interface, url string, ca []byte, exemptUser string) error {
	_, err := kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "aks-node-validating-webhook"},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name:                    webhookName,
			ClientConfig:            admissionregistrationv1.WebhookClientConfig{URL: &url, CABundle: ca},
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Update},
				// Labels can be written through the status too.
				Rule: admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"nodes", "nodes/status"}},
			}},
			MatchConditions: []admissionregistrationv1.MatchCondition{
				{Name: "not-exempt", Expression: fmt.Sprintf("request.userInfo.username != %q", exemptUser)},
				{Name: "labels-or-taints", Expression: "object.metadata.?labels != oldObject.metadata.?labels || object.spec.?taints != oldObject.spec.?taints"},
			},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("registering the node webhook: %w", err)
	}
	return nil
}

// WaitReady returns once the system pool's Node is Ready, and the webhook denies this client a dry-run change of its labels.
func WaitReady(ctx context.Context, kube kubernetes.Interface) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		last = checkReady(ctx, kube)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the system pool: %w: %w", context.Cause(ctx), last)
	}
	return nil
}

func checkReady(ctx context.Context, kube kubernetes.Interface) error {
	nodes, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) == 0 {
		return errors.New("no node has registered")
	}
	node := &nodes.Items[0]
	if !isReady(node) || taintIndex(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}) >= 0 {
		return fmt.Errorf("node %s is not ready", node.Name)
	}
	_, err = kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(`{"metadata":{"labels":null}}`),
		metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil:
		return errors.New("the node webhook is not in force")
	case strings.Contains(err.Error(), "denied the request"):
		return nil
	}
	return err
}
