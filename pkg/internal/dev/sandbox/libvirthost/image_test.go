package libvirthost

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOpenImage(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const disk = qcow2Magic + "data"
	for name, content := range map[string]string{"disk": disk, "empty": "", "page": "<html>Not Found</html>"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("disk", filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}

	want := Image{path: filepath.Join(dir, "disk"), sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(disk)))}
	if got, err := OpenImage(filepath.Join(dir, "link")); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	for name, want := range map[string]string{"missing": "make node-image", "empty": "not a qcow2", "page": "not a qcow2", ".": "not a qcow2"} {
		if _, err := OpenImage(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
