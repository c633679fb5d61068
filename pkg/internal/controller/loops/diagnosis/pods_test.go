package diagnosis

import (
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

// hosts is a second platform.
type hosts struct{ *backendfake.Backend }

func (hosts) NewNodeClass() backend.NodeClass { return &v1alpha1.LibvirtNodeClass{} }

func TestAPodIsWarnedOnlyIfNoPlatformCanLaunch(t *testing.T) {
	onHosts := plannertest.Pool("hosts")
	onHosts.Spec.Template.Spec.NodeClassRef.Kind = "LibvirtNodeClass"
	w := plannertest.New(t, plannertest.Pool("cloud"), onHosts, &v1alpha1.LibvirtNodeClass{ObjectMeta: backendfake.Class().ObjectMeta})
	full := backendfake.New(w.Time, backendfake.GPUSize("g1", 4, 1, 1))
	full.SetQuota("N", 0, 0)
	d := &Pods{Client: w.Client, DaemonSets: w.Client, Recorder: w, HasClaim: func(*corev1.Pod) bool { return false }, Platforms: platform.Set{
		platform.New(hosts{full}, w.Time, inventory.Options{Poll: time.Second}, offerings.Options{}), w.Platform,
	}}
	warnings := func() []string {
		w.Must(d.Diagnose(w.Ctx))
		return lo.Map(w.Events, func(e events.Event, _ int) string { return e.Message })
	}
	w.Submit(1, 1, 2)
	if got := warnings(); len(got) > 0 {
		t.Errorf("the cloud can launch, and the pod was told %q", got)
	}
	w.Fake.SetQuota("N", 0, 0)
	// Real pods have such a toleration, and must still share one answer.
	w.Submit(2*maxShapes, 1, 2, func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "x", TolerationSeconds: new(int64(300))}}
	})
	if got := warnings(); len(got) != 2*maxShapes+1 || !strings.Contains(got[0], "NodePool cloud: 0 of 0") || !strings.Contains(got[0], "NodePool hosts: 0 of 0") {
		t.Errorf("the pods were told %q, want one event each that names both pools", got)
	}
}
