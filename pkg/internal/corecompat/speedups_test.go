package corecompat_test

import (
	"testing"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/joiner-dev/joiner/pkg/internal/corecompat"
	"github.com/joiner-dev/joiner/pkg/internal/corecompat/speedups"
)

func TestCoreSendsTheSkippedPatchToTheStatusToo(t *testing.T) {
	c := newCluster(t)
	claim, node := c.joining("a")
	c.start(speedups.SkipIdlePatches(c.api), claim, node)
	if c.run(lifecycle, claim); !c.is(claim, karpv1.ConditionTypeInitialized) || claim.Status.NodeName != node.Name {
		t.Errorf("the status is %+v", claim.Status)
	}
}

func TestCoreDropsAPassOverAStaleClaimQuietly(t *testing.T) {
	c := newCluster(t)
	claim, node := c.joining("a")
	claim.Finalizers = []string{karpv1.TerminationFinalizer}
	c.start(speedups.SkipIdlePatches(c.api), claim, node)
	stale := claim.DeepCopy()
	c.run(lifecycle, claim)
	written := claim.ResourceVersion
	_, err := c.controller(lifecycle).(reconcile.ObjectReconciler[*karpv1.NodeClaim]).Reconcile(c.ctx, stale)
	if c.exists(claim); err != nil || claim.ResourceVersion != written {
		t.Errorf("the resource version went from %s to %s, and the error is %v", written, claim.ResourceVersion, err)
	}
}

func TestCoresHydrationAddsOnlyTheClassLabel(t *testing.T) {
	c := newCluster(t)
	claim, node := c.running("a")
	label := karpv1.NodeClassLabelKey(claim.Spec.NodeClassRef.GroupKind())
	delete(node.Labels, label)
	c.start(c.api, claim, node)
	for name, obj := range map[string]client.Object{"nodeclaim.hydration": claim, "node.hydration": node} {
		c.exists(obj)
		want := obj.DeepCopyObject().(client.Object)
		c.run(name, obj)
		want.GetLabels()[label] = claim.Spec.NodeClassRef.Name
		want.SetResourceVersion(obj.GetResourceVersion())
		if diff := cmp.Diff(want, obj); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

type recorderOnly struct{ manager.Manager }

func (recorderOnly) GetEventRecorderFor(string) record.EventRecorder { return &record.FakeRecorder{} }

// An indexed gauge can reset only the series that were set through it.
func TestCoreSetsItsConditionGaugesThroughTheirFields(t *testing.T) {
	global := metrics.Registry
	t.Cleanup(func() { metrics.Registry = global })
	metrics.Registry = prometheus.NewRegistry()
	c := newCluster(t)
	claim, _ := c.running("a")
	c.start(c.api, claim)
	options.FromContext(c.ctx).DisableClusterStateObservability = false
	core, err := corecompat.New(c.ctx, recorderOnly{}, c.config(c.api))
	c.must(err)
	claims, _ := lo.Find(core.Controllers, func(candidate controller.Controller) bool {
		_, ok := candidate.(*status.Controller[*karpv1.NodeClaim])
		return ok
	})
	gauges := claims.(*status.Controller[*karpv1.NodeClaim])
	lo.Must(gauges.Reconcile(c.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)}))
	shown := len(lo.Must(metrics.Registry.Gather()))
	gauges.ConditionCount.Reset()
	gauges.ConditionCurrentStatusSeconds.Reset()
	if left := len(lo.Must(metrics.Registry.Gather())); left != shown-2 {
		t.Errorf("of %d metrics, %d are left", shown, left)
	}
}
