// Package kubebin finds Kubernetes' own binaries, and installs them on first use. It may import only package process.
package kubebin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

// Version is the release of Kubernetes that is installed.
const Version = "1.34.3"

// The binaries that a sandbox needs.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Kubectl           = "kubectl"
)

var binaries = []string{APIServer, ControllerManager, Scheduler, Kubectl}

// Find returns a folder that holds every binary. It tries KUBEBUILDER_ASSETS, the cache, conda-forge and the
// official release, in that order. It writes a line to progress before each slow step.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		err := checkComplete(assets)
		if err == nil {
			return filepath.Abs(assets)
		}
		// The variable often names a folder from setup-envtest, which has no scheduler.
		fmt.Fprintf(progress, "Not using KUBEBUILDER_ASSETS: %v.\n", err)
	}
	prefix, err := cachePath("kubernetes")
	if err != nil {
		return "", err
	}
	return cached(ctx, prefix, append(condaSources(), release(releaseURL, runtime.GOOS, runtime.GOARCH)), progress)
}

func cachePath(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("nowhere to keep Kubernetes' binaries: %w", err)
	}
	return filepath.Join(cache, "joiner-sandbox", fmt.Sprintf("%s-%s-%s-%s", name, Version, runtime.GOOS, runtime.GOARCH)), nil
}

// source is one way to get the binaries.
type source struct {
	name string
	// install creates prefix, with the binaries in its bin folder.
	install func(ctx context.Context, prefix string) error
}

// cached returns the bin folder under prefix. If binaries are missing there, it installs them from the first source that works.
func cached(ctx context.Context, prefix string, sources []source, progress io.Writer) (string, error) {
	bin := filepath.Join(prefix, "bin")
	if checkComplete(bin) == nil {
		return bin, nil
	}
	if err := os.MkdirAll(filepath.Dir(prefix), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(prefix + ".lock")
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return "", fmt.Errorf("waiting for %s: %w", lock.Path(), err)
	}
	if checkComplete(bin) == nil {
		return bin, nil // Another process installed them while this one waited for the lock.
	}

	var errs []error
	for _, s := range sources {
		fmt.Fprintf(progress, "Installing Kubernetes %s from %s into %s. This happens once.\n", Version, s.name, prefix)
		err := install(ctx, s, prefix)
		if err == nil {
			return bin, nil
		}
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
	}
	return "", fmt.Errorf("cannot install Kubernetes; set KUBEBUILDER_ASSETS to a folder with %v:\n%w", binaries, errors.Join(errs...))
}

// install installs into a temporary folder and renames it to prefix, so that an interrupted run leaves no half-filled cache.
func install(ctx context.Context, s source, prefix string) error {
	partial := prefix + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.RemoveAll(prefix)); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := s.install(ctx, partial); err != nil {
		return err
	}
	if err := checkComplete(filepath.Join(partial, "bin")); err != nil {
		return err
	}
	return os.Rename(partial, prefix)
}

func checkComplete(dir string) error {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for _, name := range binaries {
		if _, err := exec.LookPath(filepath.Join(abs, name)); err != nil {
			return fmt.Errorf("%s has no executable %s", dir, name)
		}
	}
	return nil
}
