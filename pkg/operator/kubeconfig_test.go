package operator

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func kubeconfigOf(server, user string) string {
	return fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://127.0.0.1:%s"}}], users: [{name: u, user: {%s}}], kind: Config, apiVersion: v1}`, server, user)
}

// writeKubeconfig keeps a document in flow style from being taken for JSON.
func writeKubeconfig(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte("---\n"+text), 0o600))
}

func TestAKubeconfigWithoutAClusterIsRefused(t *testing.T) {
	for _, text := range []string{"", "apiVersion: v1\nkind: Config", "{broken", strings.Replace(kubeconfigOf("1", ""), "current-context: c", "current-context: other", 1)} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		writeKubeconfig(t, path, text)
		if config, err := loadConfig(path); err == nil || !strings.Contains(err.Error(), "--kubeconfig") {
			t.Errorf("%q: got %v and %v, want an error that names the flag", text, config, err)
		}
	}
}

func TestOnlyNewAccessStopsTheController(t *testing.T) {
	for name, tc := range map[string]struct {
		next  string
		stops bool
	}{
		"a new token":    {kubeconfigOf("1", "token: new"), true},
		"another server": {kubeconfigOf("2", "token: old"), true},
		"a comment":      {"# renewed\n" + kubeconfigOf("1", "token: old"), false},
		"a broken file":  {"{broken", false},
		"an empty file":  {"", false},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "kubeconfig")
			writeKubeconfig(t, path, kubeconfigOf("1", "token: old"))
			current, err := loadConfig(path)
			must(t, err)
			writeKubeconfig(t, path, tc.next)
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				awaitNewConfig(ctx, path, current, 3*time.Second)
				if stopped := ctx.Err() == nil; stopped != tc.stops {
					t.Errorf("it stopped: %t, want %t", stopped, tc.stops)
				}
			})
		})
	}
}
