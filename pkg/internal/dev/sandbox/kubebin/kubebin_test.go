package kubebin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func fill(dir string, names ...string) error {
	errs := []error{os.MkdirAll(dir, 0o700)}
	for _, name := range names {
		errs = append(errs, os.WriteFile(filepath.Join(dir, name), nil, 0o700))
	}
	return errors.Join(errs...)
}

func TestFindPrefersCompleteAssets(t *testing.T) {
	// The cache is filled, so that nothing is ever installed.
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	cachedBin := filepath.Join(cache, "joiner-sandbox", "kubernetes-"+Version+"-"+runtime.GOOS+"-"+runtime.GOARCH, "bin")
	complete, envtest := t.TempDir(), t.TempDir()
	if err := errors.Join(fill(cachedBin, binaries...), fill(complete, binaries...), fill(envtest, APIServer, Kubectl)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for assets, want := range map[string]string{complete: complete, envtest: cachedBin, "": cachedBin} {
		t.Setenv("KUBEBUILDER_ASSETS", assets)
		var progress strings.Builder
		got, err := Find(ctx, &progress)
		if got != want || err != nil || (progress.Len() > 0) != (assets == envtest) {
			t.Errorf("with assets %q: got %q, %v, and it said %q; want %q", assets, got, err, progress.String(), want)
		}
	}
}

func TestCachedInstallsOnceFromTheFirstSourceThatWorks(t *testing.T) {
	var installs atomic.Int32
	sources := []source{
		{"broken", func(context.Context, string) error { return errors.New("offline") }},
		{"incomplete", func(_ context.Context, prefix string) error { return fill(filepath.Join(prefix, "bin"), Kubectl) }},
		{"good", func(_ context.Context, prefix string) error {
			installs.Add(1)
			return fill(filepath.Join(prefix, "bin"), binaries...)
		}},
	}
	prefix := filepath.Join(t.TempDir(), "cache", "kubernetes")
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			bin, err := cached(t.Context(), prefix, sources, io.Discard)
			if err := errors.Join(err, checkComplete(bin)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if installs.Load() != 1 {
		t.Errorf("installed %d times", installs.Load())
	}
}

func TestCondaUsesOnlyCondaForge(t *testing.T) {
	path := t.TempDir()
	t.Setenv("PATH", path)
	if err := os.WriteFile(filepath.Join(path, "micromamba"), []byte("#!/bin/sh\necho \"$@\"; exit 1\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	_, err := cached(t.Context(), filepath.Join(t.TempDir(), "kubernetes"), condaSources(), io.Discard)
	if want := "--override-channels --channel conda-forge kubernetes-server=" + Version; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want the installer's output with %q", err, want)
	}
}

func TestRelease(t *testing.T) {
	const content = "a binary"
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	for _, tc := range []struct{ name, goos, arch, published, want string }{
		{"good", "linux", "amd64", sum + "\n", "<nil>"},
		{"sum with a file name", "linux", "amd64", sum + "  kubectl\n", "<nil>"},
		{"corrupt", "linux", "amd64", strings.Repeat("0", 64), "not the published"},
		{"empty sum", "linux", "amd64", "", "not the published"},
		{"missing", "linux", "mips", sum, "404"},
		{"not Linux", "darwin", "amd64", sum, "Linux only"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case !strings.HasPrefix(r.URL.Path, "/v"+Version+"/bin/linux/amd64/kube"):
					http.NotFound(w, r)
				case strings.HasSuffix(r.URL.Path, ".sha256"):
					fmt.Fprint(w, tc.published)
				default:
					fmt.Fprint(w, content)
				}
			}))
			defer server.Close()
			prefix := filepath.Join(t.TempDir(), "kubernetes")
			_, err := cached(t.Context(), prefix, []source{release(server.URL, tc.goos, tc.arch)}, io.Discard)
			if !strings.Contains(fmt.Sprint(err), tc.want) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
			if kept, _ := filepath.Glob(prefix + "*/bin/*"); (len(kept) == len(binaries)) != (err == nil) || err != nil && len(kept) > 0 {
				t.Errorf("after %v the cache holds %v", err, kept)
			}
		})
	}
}
