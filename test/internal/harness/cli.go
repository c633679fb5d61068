package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// commandTimeout is longer than the sandbox's own timeouts, so that a test sees their more helpful errors.
const commandTimeout = 5 * time.Minute

// Binary returns the path of a built command, in the folder that JOINER_BIN names or else in bin/.
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("JOINER_BIN")
	if dir == "" {
		dir = filepath.Join(Root(t), "bin")
	}
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		t.Fatalf(`run "make build" first: %v`, err)
	}
	return path
}

// Root returns the repository's top folder.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

// Recording returns the path of a file in JOINER_RECORDINGS, and skips the test if that is unset.
func Recording(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("JOINER_RECORDINGS")
	if dir == "" {
		t.Skip("JOINER_RECORDINGS does not name a folder of recorded Azure responses")
	}
	return filepath.Join(dir, name)
}

// Run runs a program and returns its standard output. An error includes its standard error.
func Run(path string, args ...string) (string, error) { return run("", path, args...) }

func run(stdin, path string, args ...string) (string, error) {
	// Do not use the test's context: it is cancelled before cleanups run, and they run commands too.
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w: %s",
			filepath.Base(path), strings.Join(args, " "), errors.Join(err, ctx.Err()), bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}
