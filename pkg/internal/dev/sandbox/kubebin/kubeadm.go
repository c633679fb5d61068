package kubebin

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// FindKubeadm returns the path of kubeadm, which only a sandbox with real nodes needs. It looks in the folder that
// Find returned, where conda-forge puts it, and otherwise downloads the official release into the cache.
func FindKubeadm(ctx context.Context, folder string, progress io.Writer) (string, error) {
	const name = "kubeadm"
	if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
		return path, nil
	}
	path, err := cachePath(name)
	if err != nil {
		return "", err
	}
	if _, err := exec.LookPath(path); err == nil {
		return path, nil
	}
	fmt.Fprintf(progress, "Installing %s %s from %s as %s. This happens once.\n", name, Version, releaseURL, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	partial := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer os.Remove(partial)
	if err := download(ctx, binaryURL(releaseURL, runtime.GOOS, runtime.GOARCH, name), partial); err != nil {
		return "", fmt.Errorf("cannot install %s; put one into %s: %w", name, folder, err)
	}
	return path, os.Rename(partial, path)
}
