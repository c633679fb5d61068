package provisioning_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	core "sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/prediction"

	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/plannertest"
)

func TestCoreHasExactlyOneProvisionerToReplace(t *testing.T) {
	w := plannertest.New(t)
	options.FromContext(w.Ctx).DisableClusterStateObservability = true // or core needs a manager
	all, err := w.Loop.Replace(controllers.NewControllers(w.Ctx, nil, w.Time, w.Client, w, w.Provider, w.Provider,
		w.Planner.Cluster, nodeoverlay.NewInstanceTypeStore(), prediction.NewStore()), w.Planner)
	w.Must(err)
	if lo.ContainsBy(all, func(c controller.Controller) bool { _, ok := c.(*core.Provisioner); return ok }) {
		t.Error("a provisioner of core's is left, and would launch claims whole")
	}
	if _, err := w.Loop.Replace(all, w.Planner); err == nil {
		t.Error("there is no provisioner, and no error")
	}
}

// The loop repeats the end of core's Reconcile, and the planner builds a scheduler as core's NewScheduler does.
// When an upgrade fails this test, carry the change over to controller.go or fleet/solver.go, then update the list.
func TestCoreStillTakesTheStepsThatJoinerMirrors(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "sigs.k8s.io/karpenter/pkg/controllers/provisioning").Output()
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(strings.TrimSpace(string(dir)), "provisioner.go"), nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string][]string{
		"Reconcile": {"p.Name", "p.batcher.Wait", "p.cluster.Synced", "p.Schedule", "p.updateBufferProvisioningStatus", "p.cluster.UpdateBufferPodCounts", "p.CreateNodeClaims"},
		"Create": {
			"p.kubeClient.Get", "p.cluster.NodePoolResourcesFor", "p.kubeClient.Create", "p.cluster.UpdatePodToNodeClaimMapping",
			"p.cluster.UpdateNodeClaim", "p.recorder.Publish", "scheduler.NominatePodEvent",
		},
		"NewScheduler": {
			"p.cloudProvider.GetInstanceTypes", "p.getVolumeTopologyRequirements", "scheduler.NewDefaultTopologySpreadInjector", "scheduler.NewTopology",
			"p.getDaemonSetPods", "p.gatherResourceSlices", "p.gatherAllocatedDevices", "scheduler.NewScheduler",
		},
	}
	got := map[string][]string{}
	for _, decl := range file.Decls {
		if fn, ok := decl.(*ast.FuncDecl); ok && want[fn.Name.Name] != nil {
			got[fn.Name.Name] = steps(fn)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("core's provisioner has changed (-mirrored +core):\n%s", diff)
	}
}

// steps lists a method's calls on its receiver and on the scheduler's package, in order.
func steps(fn *ast.FuncDecl) (calls []string) {
	for node := range ast.Preorder(fn) {
		if call, ok := node.(*ast.CallExpr); ok {
			name := types.ExprString(call.Fun)
			if root, _, _ := strings.Cut(name, "."); slices.Contains([]string{"p", "scheduler"}, root) && !strings.Contains(name, "(") {
				calls = append(calls, name)
			}
		}
	}
	return calls
}
