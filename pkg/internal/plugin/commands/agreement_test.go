package commands_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loops/diagnosis"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	bf "github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands/explain"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/simulate"
)

type secondPlatform struct{ *bf.Backend }

func (secondPlatform) NewNodeClass() backend.NodeClass { return &v1alpha1.LibvirtNodeClass{} }

// addPlatform adds the NodePool "lab" on another platform, whose quota has room for the vCPUs.
func (w *world) addPlatform(cpus int64) {
	fake := bf.New(w.Time, bf.GPUSize("guest", 4, 1, 1))
	fake.SetQuota("N", 0, cpus)
	polling := inventory.Options{Poll: time.Second, UserFreeze: func(context.Context) string { return "" }}
	w.otherPlatforms = platform.Set{platform.New(secondPlatform{fake}, w.Time, polling, offerings.Options{})}
	w.add(&v1alpha1.LibvirtNodeClass{ObjectMeta: w.class.ObjectMeta})
	w.addPool("lab").Spec.Template.Spec.NodeClassRef.Kind = "LibvirtNodeClass"
}

func TestTheEventExplainAndPlanAgreeOnAPod(t *testing.T) {
	const manifest = "{apiVersion: v1, kind: Pod, metadata: {name: next}, spec: {containers: [{resources: {limits: {cpu: 1, nvidia.com/gpu: 1}}}]}}"
	for name, tc := range map[string]struct {
		change func(*world)
		reason string
	}{
		"another platform has room": {func(w *world) { w.Fake.SetQuota("N", 8, 8); w.addPlatform(8) }, "CanLaunch"},
		"no platform has room":      {func(w *world) { w.Fake.SetQuota("N", 8, 8); w.addPlatform(0) }, "QuotaExceeded"},
		"a limit":                   {func(w *world) { w.pool.Spec.Limits = karpv1.Limits(bf.Resources("cpu", "2")) }, "NodePoolLimit"},
		"a limit and a quota": {func(w *world) {
			w.pool.Spec.Limits = karpv1.Limits(bf.Resources("cpu", "2"))
			w.Fake.SetQuota("N", 8, 8)
		}, "NodePoolLimit"},
		"a DaemonSet": {func(w *world) { w.addDaemonSet("3", nil) }, "TooLarge"},
	} {
		t.Run(name, func(t *testing.T) {
			w, file := newWorld(t), filepath.Join(t.TempDir(), "pod.yaml")
			w.Must(os.WriteFile(file, []byte(manifest), 0o600))
			w.addPod("train", nil, "cpu", "1", "nvidia.com/gpu", "1")
			tc.change(w)

			explained := decode[explain.Report](t, w.run("explain", "pod/train", "-o", "json")).Causes
			planned := decode[struct{ Workloads []simulate.Workload }](t, w.run("plan", "-f", file, "-o", "json")).Workloads[0]
			c := w.cluster()
			w.EnforceLimits(t.Context(), c)
			pods := diagnosis.Pods{Client: c, DaemonSets: c, Recorder: w, Platforms: w.platforms(), HasClaim: func(*corev1.Pod) bool { return false }}
			w.Must(pods.Diagnose(t.Context()))

			if explained[0].Reason != tc.reason {
				t.Fatalf("explain gave %+v, want %s", explained, tc.reason)
			}
			if tc.reason == "CanLaunch" {
				if len(w.Events) > 0 || planned.OnNewMachines != 1 {
					t.Errorf("the events are %+v, and the plan is %+v", w.Events, planned)
				}
				return
			}
			plan := strings.Join(planned.Reasons, ". ")
			if len(w.Events) != 1 || w.Events[0].Reason != tc.reason || w.Events[0].Message != "No new machine can be launched for this pod. "+plan {
				t.Errorf("the events are %+v, and the plan says %q", w.Events, plan)
			}
			for _, cause := range explained {
				if !strings.Contains(plan, cause.Message) || !strings.Contains(plan, "NodePool "+cause.NodePools[0]) {
					t.Errorf("explain says %+v, and the plan says %q", cause, plan)
				}
			}
		})
	}
}
