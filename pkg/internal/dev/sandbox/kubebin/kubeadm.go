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

// FindKubeadm returns the kubeadm in Find's folder, where conda-forge puts one, or else that of the official release.
// Only a sandbox with real nodes needs it.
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
