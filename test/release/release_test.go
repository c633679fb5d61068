// Package release tests what a user gets: the files in dist, the pushed image, and a build from a fresh clone. It
// may import no package of this module.
package release

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const checkout = "../.."

// built returns the folder and the version of the release under test.
func built(t *testing.T) (dist, version string) {
	t.Helper()
	if dist = os.Getenv("JOINER_DIST"); dist == "" {
		t.Skip("run make test-release")
	}
	return dist, os.Getenv("JOINER_VERSION")
}

// command returns a command that gets SIGINT rather than SIGKILL on a timeout, so that a demo can stop its sandbox.
func command(t *testing.T, dir, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Cancel = dir, func() error { return cmd.Process.Signal(os.Interrupt) }
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(bytes.TrimSpace(output))
}

func checkVersion(t *testing.T, dir, program, version string) {
	t.Helper()
	if got, want := run(t, command(t, dir, "./"+program, "--version")), program+" "+version; got != want {
		t.Errorf("--version prints %q, want %q", got, want)
	}
}

// checkBinaries runs the commands in bin, from an empty folder. The demo checks each of its lines against the cluster.
func checkBinaries(t *testing.T, bin, version string) {
	t.Helper()
	for _, program := range []string{"joiner", "joiner-sandbox", "kubectl-joiner"} {
		checkVersion(t, bin, program, version)
	}
	if story := run(t, command(t, t.TempDir(), filepath.Join(bin, "joiner-sandbox"), "demo")); !strings.Contains(story, "Back to 0 machines") {
		t.Errorf("the demo did not reach its end:\n%s", story)
	}
}

func TestReleaseRunsTheDemo(t *testing.T) {
	dist, version := built(t)
	archives, err := filepath.Glob(filepath.Join(dist, "joiner_*_"+runtime.GOOS+"_"+runtime.GOARCH+".tar.gz"))
	if err != nil || len(archives) != 1 {
		t.Fatalf("want one archive for this machine, got %v and %v", archives, err)
	}
	bin := t.TempDir()
	run(t, command(t, bin, "tar", "-xzf", archives[0]))
	checkBinaries(t, bin, version)
}

// The clone has only what is committed, and is gone by the time that its binaries run.
func TestFreshCloneRunsTheDemo(t *testing.T) {
	built(t)
	clone, bin := filepath.Join(t.TempDir(), "clone"), filepath.Join(t.TempDir(), "bin")
	run(t, command(t, checkout, "git", "clone", "--quiet", ".", clone))
	version := run(t, command(t, clone, "git", "describe", "--tags", "--always"))
	run(t, command(t, clone, "env", "-u", "MAKEFLAGS", "-u", "VERSION", "make", "build"))
	if err := os.Rename(filepath.Join(clone, "bin"), bin); err != nil {
		t.Fatal(err)
	}
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	checkBinaries(t, bin, version)
}

func TestPushedImageHoldsTheController(t *testing.T) {
	_, version := built(t)
	if runtime.GOOS != "linux" {
		t.Skip("the image's controller runs on Linux only")
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(server.Listener.Addr().String() + "/joiner:test")
	if err != nil {
		t.Fatal(err)
	}
	// A config of its own keeps the user's logins out of the test.
	logins := t.TempDir()
	if err := os.WriteFile(filepath.Join(logins, "config.json"), []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("DOCKER_CONFIG", logins)
	t.Log(run(t, command(t, checkout, "make", "image", "IMAGE="+tag.Name(), "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH)))

	image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		t.Fatal(err)
	}
	root, files := t.TempDir(), mutate.Extract(image)
	defer files.Close()
	unpack := command(t, root, "tar", "-xf", "-")
	unpack.Stdin = files
	run(t, unpack)
	checkVersion(t, root, "joiner", version)
}
