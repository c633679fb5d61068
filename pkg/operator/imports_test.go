package operator

import (
	"bytes"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
)

const module = "github.com/joiner-dev/joiner"

func TestEachProgramLinksOnlyWhatItNeeds(t *testing.T) {
	const internal = module + "/pkg/internal/"
	neither := []string{
		internal + "dev", "go.etcd.io/etcd/server", "sigs.k8s.io/kwok", "sigs.k8s.io/karpenter/kwok",
		// Its init overwrites core's well-known labels.
		"sigs.k8s.io/karpenter/pkg/cloudprovider/fake",
	}
	for program, banned := range map[string][]string{
		"joiner":         {internal + "plugin"},
		"kubectl-joiner": {internal + "controller", internal + "kaito", internal + "backend/libvirt", "github.com/Azure/azure-sdk-for-go", "github.com/digitalocean/go-libvirt", "libvirt.org"},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"/cmd/"+program).CombinedOutput()
		linked := strings.Fields(string(out))
		if err != nil || !slices.Contains(linked, internal+"backend") {
			t.Fatalf("go list: %v\n%s", err, out)
		}
		for _, prefix := range slices.Concat(neither, banned) {
			if i := slices.IndexFunc(linked, func(pkg string) bool { return strings.HasPrefix(pkg+"/", prefix+"/") }); i >= 0 {
				t.Errorf("cmd/%s links %s", program, linked[i])
			}
		}
	}
}

// The cache drops managedFields, so a version of core that begins to read them must not slip in.
func TestNothingReadsManagedFieldsFromTheCache(t *testing.T) {
	const format = `{{range .GoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}`
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", format, module+"/cmd/joiner").Output()
	if err != nil {
		t.Fatal(err)
	}
	readers := regexp.MustCompile(`^(sigs.k8s.io/karpenter|github.com/awslabs/operatorpkg|` + module + `)`)
	var mentions []string
	for line := range strings.Lines(string(out)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if readers.MatchString(pkg) && bytes.Contains(bytes.ToLower(lo.Must(os.ReadFile(file))), []byte("managedfields")) {
			mentions = append(mentions, path.Join(pkg, filepath.Base(file)))
		}
	}
	// The first reads from the API server, and the second is what drops them.
	if want := []string{module + "/pkg/internal/shared/install/crds/keep.go", module + "/pkg/operator/manager.go"}; !slices.Equal(mentions, want) {
		t.Errorf("managedFields are used in %v, and not just in %v", mentions, want)
	}
}
