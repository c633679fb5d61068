// Package libvirttest gives the end-to-end tests a real libvirtd. They lie outside pkg, so Go
// does not let them import pkg/internal themselves. It may import only pkg/internal/dev.
package libvirttest

import (
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd/libvirtdtest"
)

// Daemon is a running libvirtd.
type Daemon = libvirtd.Daemon

// Require skips the test where no libvirtd can run, or fails it if JOINER_REQUIRE_LIBVIRT is 1.
func Require(t testing.TB) { libvirtdtest.Require(t) }

// Start runs a host with four CPUs, which listens with TLS, until the test ends.
func Start(t testing.TB) *Daemon {
	return libvirtdtest.Start(t, libvirtd.Options{CPUs: 4, TLS: true})
}
