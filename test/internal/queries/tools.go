package queries

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Tool returns the path of prometheus or promtool.
func Tool(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("PROMETHEUS_DIR")
	if dir == "" {
		t.Fatal("PROMETHEUS_DIR is not set: run make test, or set it to a folder with prometheus and promtool")
	}
	return filepath.Join(dir, name)
}

// Promtool fails the test unless promtool succeeds.
func Promtool(t testing.TB, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Tool(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// CheckRules has promtool check the text of a rule file.
func CheckRules(t testing.TB, rules []byte) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, rules, 0o600); err != nil {
		t.Fatal(err)
	}
	Promtool(t, "", "check", "rules", file)
}
