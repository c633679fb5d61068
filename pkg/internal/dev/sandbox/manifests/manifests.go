// Package manifests holds the controller's RBAC, which "make generate" renders from the chart. It may import no package of this module.
package manifests

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RBAC is the chart's RBAC objects as YAML, rendered with one back end enabled.
type RBAC []byte

var (
	// AKS is for the AKS back end.
	//go:embed rbac.yaml
	AKS RBAC
	// Libvirt is for the libvirt back end.
	//go:embed rbac-libvirt.yaml
	Libvirt RBAC
)

// Install creates the controller's namespace, ServiceAccount, roles and bindings, and returns
// the ServiceAccount.
func (rbac RBAC) Install(ctx context.Context, kube client.Writer) (client.ObjectKey, error) {
	objects, account, err := parse(rbac)
	if err != nil {
		return account, fmt.Errorf("reading the chart's RBAC: %w", err)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: account.Namespace}}
	if err := kube.Create(ctx, namespace); err != nil {
		return account, fmt.Errorf("creating namespace %s: %w", namespace.Name, err)
	}
	for _, object := range objects {
		if err := kube.Create(ctx, object); err != nil {
			return account, fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return account, nil
}

func parse(documents []byte) (objects []*unstructured.Unstructured, account client.ObjectKey, _ error) {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(documents))
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, account, err
		}
		if len(object.Object) == 0 {
			continue // The document has only comments.
		}
		if object.GetKind() == "ServiceAccount" {
			account = client.ObjectKeyFromObject(object)
		}
		objects = append(objects, object)
	}
	if account.Namespace == "" {
		return nil, account, errors.New("it has no ServiceAccount with a namespace")
	}
	return objects, account, nil
}
