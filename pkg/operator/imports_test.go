package operator

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestTheControllerLinksNoStandIns(t *testing.T) {
	const module = "github.com/joiner-dev/joiner"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"/cmd/joiner").CombinedOutput()
	linked := strings.Fields(string(out))
	if err != nil || !slices.Contains(linked, module+"/pkg/operator") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for _, banned := range []string{
		module + "/pkg/internal/azuresim", module + "/pkg/internal/backendfake", module + "/pkg/internal/sandbox",
		"go.etcd.io/etcd/server", "sigs.k8s.io/kwok", "sigs.k8s.io/karpenter/kwok",
		// Its init overwrites core's well-known labels.
		"sigs.k8s.io/karpenter/pkg/cloudprovider/fake",
	} {
		if i := slices.IndexFunc(linked, func(pkg string) bool { return strings.HasPrefix(pkg+"/", banned+"/") }); i >= 0 {
			t.Errorf("cmd/joiner links %s", linked[i])
		}
	}
}
