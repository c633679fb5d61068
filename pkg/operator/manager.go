package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/awslabs/operatorpkg/serrors"
	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/logging"

	"github.com/joiner-dev/joiner/pkg/internal/corecompat/speedups"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/unpriced"
	"github.com/joiner-dev/joiner/pkg/internal/shared/install/preflight"
)

// shutdownTimeout leaves time to release the Lease within a pod's grace period, even if a worker never
// ends. controller-runtime's priority queue can deadlock when it is shut down while handing out an item.
const shutdownTimeout = 10 * time.Second

// newLogger returns core's JSON logger, and makes it that of all libraries.
func newLogger(ctx context.Context) (logr.Logger, error) {
	z, err := logging.DefaultZapConfig(ctx, "controller").Build()
	if err != nil {
		return logr.Logger{}, fmt.Errorf("setting up the log, %w", err)
	}
	logger := serrors.NewLogger(speedups.LazyLogger(unpriced.Logger(zapr.NewLogger(z.Named("controller")))))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	return logger, nil
}

// newManager stands in for core's NewOperator, which reads os.Args, panics on errors and listens on all interfaces.
func newManager(ctx context.Context, config *rest.Config, o *options) (manager.Manager, error) {
	mgr, err := manager.New(o.limited(config), managerOptions(ctx, config, o))
	if err != nil {
		return nil, fmt.Errorf("setting up the manager, %w", err)
	}
	// Core honours pods' resource claims wherever the cluster has the API, which is from Kubernetes 1.34.
	_, err = mgr.GetRESTMapper().RESTMapping(resourcev1.SchemeGroupVersion.WithKind("ResourceSlice").GroupKind(), resourcev1.SchemeGroupVersion.Version)
	if o.core.IgnoreDRARequests = err != nil; err != nil && !meta.IsNoMatchError(err) {
		return nil, explainAPIError(err)
	}
	if !o.core.IgnoreDRARequests {
		// A new leader lists these at once, and core panics if it is stopped while their cache still fills. So fill it before the election.
		if _, err := mgr.GetCache().GetInformer(ctx, &resourcev1.ResourceClaim{}); err != nil {
			return nil, explainAPIError(err)
		}
	}
	return mgr, errors.Join(addIndexes(ctx, mgr), mgr.AddReadyzCheck("cache", func(req *http.Request) error {
		if !mgr.GetCache().WaitForCacheSync(req.Context()) {
			return errors.New("the cache has not synced")
		}
		return nil
	}))
}

func managerOptions(ctx context.Context, config *rest.Config, o *options) manager.Options {
	return manager.Options{
		Logger:                        logging.IgnoreDebugEvents(log.FromContext(ctx)),
		BaseContext:                   func() context.Context { return context.WithoutCancel(ctx) },
		LeaderElection:                !o.core.DisableLeaderElection,
		LeaderElectionID:              preflight.LeaseName,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionConfig:          rest.CopyConfig(config), // Its own rate limit keeps a busy leader from losing the Lease.
		LeaderElectionReleaseOnCancel: true,
		GracefulShutdownTimeout:       new(shutdownTimeout),
		Metrics:                       server.Options{BindAddress: o.metricsAddress},
		HealthProbeBindAddress:        o.healthAddress,
		PprofBindAddress:              o.pprofAddress,
		// Neither core nor Joiner reads them, and each copy and each patch would carry them.
		Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		NewClient: func(config *rest.Config, opts client.Options) (client.Client, error) {
			c, err := client.New(config, opts)
			return o.backends.client(c), err
		},
	}
}

// limited returns a copy of config with the user's rate limit.
func (o *options) limited(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = float32(o.core.KubeClientQPS), o.core.KubeClientBurst
	return config
}

// addIndexes adds the field indexes that the controllers count on.
func addIndexes(ctx context.Context, mgr manager.Manager) (err error) {
	add := func(obj client.Object, field string, value func(client.Object) string) {
		if err == nil {
			err = mgr.GetFieldIndexer().IndexField(ctx, obj, field, func(o client.Object) []string { return []string{value(o)} })
		}
	}
	// Pending pods are found under the empty name.
	add(&corev1.Pod{}, "spec.nodeName", func(o client.Object) string { return o.(*corev1.Pod).Spec.NodeName })
	add(&corev1.Node{}, "spec.providerID", func(o client.Object) string { return o.(*corev1.Node).Spec.ProviderID })
	add(&storagev1.VolumeAttachment{}, "spec.nodeName", func(o client.Object) string { return o.(*storagev1.VolumeAttachment).Spec.NodeName })
	add(&karpv1.NodeClaim{}, "status.providerID", func(o client.Object) string { return o.(*karpv1.NodeClaim).Status.ProviderID })
	for field, part := range map[string]func(*karpv1.NodeClassReference) string{
		"group": func(ref *karpv1.NodeClassReference) string { return ref.Group },
		"kind":  func(ref *karpv1.NodeClassReference) string { return ref.Kind },
		"name":  func(ref *karpv1.NodeClassReference) string { return ref.Name },
	} {
		add(&karpv1.NodeClaim{}, "spec.nodeClassRef."+field, func(o client.Object) string { return part(o.(*karpv1.NodeClaim).Spec.NodeClassRef) })
		add(&karpv1.NodePool{}, "spec.template.spec.nodeClassRef."+field, func(o client.Object) string {
			return part(o.(*karpv1.NodePool).Spec.Template.Spec.NodeClassRef)
		})
	}
	return explainAPIError(err)
}

func explainAPIError(err error) error {
	switch {
	case err == nil:
		return nil
	case meta.IsNoMatchError(err):
		return fmt.Errorf("a CRD is missing; apply the chart's crds folder, or give the controller --manage-crds and the rights for it: %w", err)
	default:
		return fmt.Errorf("reaching the Kubernetes API, %w", err)
	}
}
