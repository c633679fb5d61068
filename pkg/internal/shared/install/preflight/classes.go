package preflight

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/awslabs/operatorpkg/object"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// KindsOf returns the NodeClass kinds of the named back ends, and of the back ends that extend them.
func KindsOf(backends ...string) []*backend.Kind {
	return lo.Filter(backend.Kinds(), func(kind *backend.Kind, _ int) bool {
		return slices.Contains(backends, cmp.Or(kind.Extends, kind.Backend))
	})
}

// Classes lists the NodeClasses of some kinds. A kind whose CRD is not installed yet has none.
func Classes(ctx context.Context, kube client.Reader, kinds []*backend.Kind) (classes []backend.NodeClass, err error) {
	for _, kind := range kinds {
		ofKind, listErr := kind.List(ctx, kube)
		if classes = append(classes, ofKind...); !meta.IsNoMatchError(listErr) {
			err = errors.Join(err, listErr)
		}
	}
	return classes, err
}

// HostSecrets returns the names of the Secrets that the classes need. It skips the classes of back ends that do not run.
func HostSecrets(classes []backend.NodeClass, running []*backend.Kind) (names []string) {
	for _, class := range classes {
		if hosted, ok := class.(backend.HostedClass); ok && slices.Contains(running, backend.KindFor(object.GVK(class).GroupKind())) {
			names = append(names, hosted.HostSecrets()...)
		}
	}
	return names
}
