package corecompat

import (
	"context"
	"fmt"

	"github.com/awslabs/operatorpkg/serrors"
	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/logging"

	"github.com/joiner-dev/joiner/pkg/internal/corecompat/speedups"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/unpriced"
)

// This file repeats parts of core's NewOperator, which reads os.Args, panics on errors and listens on all interfaces.

// NewLogger returns core's JSON logger. The context must have core's options.
func NewLogger(ctx context.Context, filter unpriced.Filter) (logr.Logger, error) {
	z, err := logging.DefaultZapConfig(ctx, "controller").Build()
	if err != nil {
		return logr.Logger{}, fmt.Errorf("setting up the log, %w", err)
	}
	return serrors.NewLogger(speedups.LazyLogger(filter.Logger(zapr.NewLogger(z.Named("controller"))))), nil
}

// ManagerLogger returns the context's logger, without the debug line that the manager writes for each event.
func ManagerLogger(ctx context.Context) logr.Logger {
	return logging.IgnoreDebugEvents(log.FromContext(ctx))
}

// AddIndexes adds the field indexes by which core's controllers list objects.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) (err error) {
	add := func(obj client.Object, field string, value func(client.Object) string) {
		if err == nil {
			err = indexer.IndexField(ctx, obj, field, func(o client.Object) []string { return []string{value(o)} })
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
	return err
}
