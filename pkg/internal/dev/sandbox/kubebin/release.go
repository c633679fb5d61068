package kubebin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const releaseURL = "https://dl.k8s.io/release"

// release downloads the official binaries, and checks each against its published SHA-256.
func release(baseURL, goos, goarch string) source {
	return source{name: baseURL, install: func(ctx context.Context, prefix string) error {
		if goos != "linux" {
			return errors.New("server binaries are released for Linux only; install micromamba to get them from conda-forge")
		}
		bin := filepath.Join(prefix, "bin")
		if err := os.MkdirAll(bin, 0o750); err != nil {
			return err
		}
		for _, name := range binaries {
			if err := download(ctx, binaryURL(baseURL, goos, goarch, name), filepath.Join(bin, name)); err != nil {
				return err
			}
		}
		return nil
	}}
}

func binaryURL(baseURL, goos, goarch, name string) string {
	return fmt.Sprintf("%s/v%s/bin/%s/%s/%s", baseURL, Version, goos, goarch, name)
}

func download(ctx context.Context, url, path string) error {
	var published strings.Builder
	if err := fetch(ctx, url+".sha256", &published); err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")

	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := errors.Join(fetch(ctx, url, io.MultiWriter(f, sum)), f.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != want {
		return fmt.Errorf("%s has SHA-256 %s, not the published %.64q", url, got, want)
	}
	return nil
}

func fetch(ctx context.Context, url string, to io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, resp.Status)
	}
	if _, err := io.Copy(to, resp.Body); err != nil {
		return fmt.Errorf("downloading %s: %w", url, err)
	}
	return nil
}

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
