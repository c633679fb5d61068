package workdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func lock(t *testing.T, d Dir) *Lock {
	t.Helper()
	c, err := d.Lock()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Release() })
	return c
}

func TestLockRefusesToOverwrite(t *testing.T) {
	for _, name := range []string{"kubeconfig", "controller.log", "bin/kubectl"} {
		d := Dir(t.TempDir())
		path := filepath.Join(string(d), name)
		write(t, path)
		// Twice, since a refusal must not mark the directory as a sandbox's.
		for range 2 {
			if _, err := d.Lock(); err == nil || !strings.Contains(err.Error(), path) || !exists(path) {
				t.Errorf("with the user's %s: got %v, file kept: %t", name, err, exists(path))
			}
		}
	}
}

func TestLockClearsOnlyASandboxsFiles(t *testing.T) {
	d := Dir(t.TempDir())
	if err := lock(t, d).Release(); err != nil {
		t.Fatal(err)
	}
	kept := map[string]bool{
		d.Kubeconfig(): false, d.ControllerLog(): false, d.Kubectl(): false, d.Run("etcd", "db"): false, d.Log("etcd"): false,
		filepath.Join(string(d), "notes"): true, filepath.Join(string(d), "bin", "helm"): true,
	}
	for path := range kept {
		write(t, path)
	}
	lock(t, d)
	for path, want := range kept {
		if exists(path) != want {
			t.Errorf("%s kept: %t, want %t", path, !want, want)
		}
	}
}

func TestNoHolder(t *testing.T) {
	used := Dir(t.TempDir())
	if err := lock(t, used).Release(); err != nil {
		t.Fatal(err)
	}
	for _, d := range []Dir{used, Dir(filepath.Join(t.TempDir(), "absent"))} {
		if pid, err := d.Holder(); pid != 0 || err != nil {
			t.Errorf("%s: got %d, %v", d, pid, err)
		}
	}
}

func TestDirRemoved(t *testing.T) {
	d := Dir(t.TempDir())
	c := lock(t, d)
	if c.DirRemoved() {
		t.Error("lost at once")
	}
	if err := os.RemoveAll(string(d)); err != nil {
		t.Fatal(err)
	}
	if !c.DirRemoved() {
		t.Error("not lost with the directory")
	}
	if lock(t, d); !c.DirRemoved() {
		t.Error("another claim's lock passes for its own")
	}
}

func TestKubectlDefaultsToTheSandbox(t *testing.T) {
	d := Dir(filepath.Join(t.TempDir(), `it's "$odd" here`))
	lock(t, d)
	if err := d.WriteKubectl("/bin/sh"); err != nil {
		t.Fatal(err)
	}
	for set, want := range map[string]string{"": d.Kubeconfig(), "/chosen": "/chosen"} {
		t.Setenv("KUBECONFIG", set)
		got, err := exec.Command(d.Kubectl(), "-c", `printf %s "$KUBECONFIG"`).Output()
		if err != nil || string(got) != want {
			t.Errorf("with KUBECONFIG=%q: got %q, %v; want %q", set, got, err, want)
		}
	}
}
