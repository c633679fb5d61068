package preflight

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Classes lists the NodeClasses of the back ends that are on. A kind whose CRD is not installed yet has none.
func (f Features) Classes(ctx context.Context, kube client.Reader) (classes []backend.NodeClass, err error) {
	list := func(on bool, into client.ObjectList) {
		if !on {
			return
		}
		if listErr := kube.List(ctx, into); listErr != nil && !meta.IsNoMatchError(listErr) {
			err = errors.Join(err, fmt.Errorf("listing NodeClasses, %w", listErr))
		}
	}
	var azure v1alpha1.AzureNodeClassList
	var libvirt v1alpha1.LibvirtNodeClassList
	list(f.AKS, &azure)
	list(f.Libvirt, &libvirt)
	for i := range azure.Items {
		classes = append(classes, &azure.Items[i])
	}
	for i := range libvirt.Items {
		classes = append(classes, &libvirt.Items[i])
	}
	return classes, err
}

// HostSecrets returns the names of the Secrets that the classes need.
func HostSecrets(classes []backend.NodeClass) (names []string) {
	for _, class := range classes {
		if libvirt, ok := class.(*v1alpha1.LibvirtNodeClass); ok {
			for _, host := range libvirt.Spec.Hosts {
				if host.SecretName != "" {
					names = append(names, host.SecretName)
				}
			}
		}
	}
	return names
}
