// Package libvirttest gives a test its own real libvirtd. It lies outside pkg/internal so that
// the end-to-end tests can import it too. It may import only dev/libvirtd.
package libvirttest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

// These let the tests outside pkg name the daemon's types.
type (
	Daemon  = libvirtd.Daemon
	Options = libvirtd.Options
)

// Require skips the test where no libvirtd can run, or fails it if JOINER_REQUIRE_LIBVIRT is 1.
func Require(t testing.TB) {
	t.Helper()
	switch err := libvirtd.Available(); {
	case err == nil:
	case os.Getenv("JOINER_REQUIRE_LIBVIRT") == "1":
		t.Fatal(err)
	default:
		t.Skip(err)
	}
}

// Start runs a daemon until the test ends. It sets Dir and IdleGuests.
func Start(t testing.TB, options Options) *Daemon {
	t.Helper()
	Require(t)
	dir, err := os.MkdirTemp("", "libvirtd") // The path of t.TempDir is too long for a Unix socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	options.Dir, options.IdleGuests = dir, true

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	daemon, err := libvirtd.Start(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		daemon.Stop()
		if t.Failed() {
			t.Logf("libvirtd's log ends with:\n%s", daemon.LogTail())
		}
	})
	return daemon
}
