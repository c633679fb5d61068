package crds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

const servedTimeout = time.Minute

// Install creates or upgrades the named CRDs, and returns once they are served. Several replicas may run it at the same time. A lack of rights or a
// refused upgrade is only logged, since the CRD that the cluster already has may be good enough.
func Install(ctx context.Context, kube client.Client, names ...string) error {
	wanted, err := Named(names...)
	if err != nil {
		return err
	}
	for _, want := range wanted {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, v1alpha1.AnnotationCRDVersion, sourceVersion(want.Name))
		if err := install(ctx, kube, want); apierrors.IsForbidden(err) {
			log.FromContext(ctx).Error(err, "failed installing CRD", "name", want.Name)
		} else if err != nil {
			return fmt.Errorf("installing CRD %s, %w", want.Name, err)
		}
	}
	return nil
}

func install(ctx context.Context, kube client.Client, want *apiextensionsv1.CustomResourceDefinition) error {
	ctx = log.IntoContext(ctx, log.FromContext(ctx).WithValues("name", want.Name, "version", want.Annotations[v1alpha1.AnnotationCRDVersion]))
	// Apply the API server's defaults, so that an unchanged CRD compares equal to the cluster's copy.
	apiextensionsv1.SetDefaults_CustomResourceDefinitionSpec(&want.Spec)
	// A conflict means that another replica has written the definition, or that its status has changed, so a retry is safe.
	backoff := wait.Backoff{Steps: 20, Duration: 50 * time.Millisecond, Jitter: 1}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(backoff, raced, func() error {
		live := &apiextensionsv1.CustomResourceDefinition{}
		if err := kube.Get(ctx, client.ObjectKeyFromObject(want), live); apierrors.IsNotFound(err) {
			return create(ctx, kube, want)
		} else if err != nil {
			return err
		}
		return upgrade(ctx, kube, live, want)
	}); err != nil {
		return err
	}
	return awaitServed(ctx, kube, want)
}

// create uses server-side apply, because RBAC can restrict an apply to named objects, unlike a create. Each Joiner version is a field manager of its
// own, so if another version got there first, the version annotations conflict and nothing is overwritten.
func create(ctx context.Context, kube client.Client, want *apiextensionsv1.CustomResourceDefinition) error {
	body, err := json.Marshal(want)
	if err != nil {
		return err
	}
	owner := client.FieldOwner("joiner-" + want.Annotations[v1alpha1.AnnotationCRDVersion])
	if err := kube.Patch(ctx, want.DeepCopy(), client.RawPatch(types.ApplyPatchType, body), owner); err != nil {
		return err
	}
	log.FromContext(ctx).Info("installed CRD")
	return nil
}

func upgrade(ctx context.Context, kube client.Client, live, want *apiextensionsv1.CustomResourceDefinition) error {
	same := equality.Semantic.DeepEqual(live.Spec, want.Spec)
	if why := whyKeep(live, want); why != "" {
		if !same {
			log.FromContext(ctx).Info("left CRD as it is", "reason", why, "lacks", Lacks(live, want))
		}
		return nil
	}
	next := live.DeepCopy()
	next.Spec = *want.Spec.DeepCopy()
	for key, value := range want.Annotations {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
	}
	if equality.Semantic.DeepEqual(live, next) {
		return nil
	}
	if err := kube.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{})); apierrors.IsInvalid(err) {
		log.FromContext(ctx).Error(err, "failed upgrading CRD")
		return nil
	} else if err != nil {
		return err
	}
	if !same {
		log.FromContext(ctx).Info("upgraded CRD", "from", live.Annotations[v1alpha1.AnnotationCRDVersion])
	}
	return nil
}

// awaitServed waits until discovery lists the kind, which happens some time after the CRD is Established.
func awaitServed(ctx context.Context, kube client.Client, crd *apiextensionsv1.CustomResourceDefinition) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, servedTimeout, true, func(context.Context) (bool, error) {
		_, last = kube.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, crd.Spec.Versions[0].Name)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("it is not served, and kubectl describe crd says why: %w", errors.Join(last, err))
	}
	return nil
}
