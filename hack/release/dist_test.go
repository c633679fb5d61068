package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/samber/lo"
	"sigs.k8s.io/yaml"
)

var checkout = lo.Must(filepath.Abs("../.."))

// fakeGo writes, for each command that it is asked to build, a line that says what the file stands for.
const fakeGo = `#!/bin/sh
[ "$1" = build ] || exit 0
for argument; do
  [ "$last" = -o ] && output=$argument
  last=$argument
done
mkdir -p "${output%/*}" && printf '%s for %s/%s' "${last##*/}" "$GOOS" "$GOARCH" >"$output"
`

// withStandIns moves the test to a checkout of its own, in which fakeGo is the compiler.
// Compiling takes minutes for each platform, so that is left to make test-release.
func withStandIns(t *testing.T) release {
	t.Helper()
	t.Chdir(t.TempDir())
	must(t, os.CopyFS(chartDir, os.DirFS(filepath.Join(checkout, chartDir))))
	must(t, os.WriteFile("LICENSE", []byte("terms"), 0o600))
	tools := t.TempDir()
	must(t, os.WriteFile(filepath.Join(tools, "go"), []byte(fakeGo), 0o700))
	t.Setenv("PATH", tools+string(os.PathListSeparator)+os.Getenv("PATH"))
	return release{version: "1.2.3", time: time.Unix(1e9, 0).UTC(), platforms: allPlatforms, ldflags: "-s -w"}
}

func helm(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, cmp.Or(os.Getenv("HELM"), "helm"), args...)
}

type file struct {
	name string
	mode int64
	data []byte
}

func readTarGz(r io.Reader) (files []file) {
	for archive := tar.NewReader(lo.Must(gzip.NewReader(r))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		lo.Must0(err)
		files = append(files, file{header.Name, header.Mode, lo.Must(io.ReadAll(archive))})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readDist(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(distDir, name))
	must(t, err)
	return data
}

func unpack(t *testing.T, name string) []file {
	t.Helper()
	data := readDist(t, name)
	if path.Ext(name) != ".zip" {
		return readTarGz(bytes.NewReader(data))
	}
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	return lo.Map(archive.File, func(f *zip.File, _ int) file {
		return file{f.Name, int64(f.Mode()), lo.Must(fs.ReadFile(archive, f.Name))}
	})
}

func (f file) String() string { return fmt.Sprintf("%s %o %s", f.name, f.mode, f.data) }

func TestDist(t *testing.T) {
	r := withStandIns(t)
	must(t, r.writeDist(t.Context()))

	t.Run("the checksums cover every file", func(t *testing.T) {
		var want strings.Builder
		for _, entry := range lo.Must(os.ReadDir(distDir)) {
			if entry.Name() != "checksums.txt" {
				fmt.Fprintf(&want, "%x  %s\n", sha256.Sum256(readDist(t, entry.Name())), entry.Name())
			}
		}
		if got := string(readDist(t, "checksums.txt")); got != want.String() || strings.Count(got, "\n") != 12 {
			t.Errorf("got\n%swant these, which must be 12:\n%s", got, &want)
		}
	})

	t.Run("an archive has its platform's commands", func(t *testing.T) {
		for name, want := range map[string]string{
			"joiner_1.2.3_darwin_arm64.tar.gz": "[LICENSE 644 terms joiner 755 joiner for darwin/arm64 " +
				"joiner-sandbox 755 joiner-sandbox for darwin/arm64 kubectl-joiner 755 kubectl-joiner for darwin/arm64]",
			"kubectl-joiner_1.2.3_windows_amd64.zip": "[LICENSE 644 terms kubectl-joiner.exe 755 kubectl-joiner for windows/amd64]",
		} {
			if got := fmt.Sprint(unpack(t, name)); got != want {
				t.Errorf("%s holds\n%s\nwant\n%s", name, got, want)
			}
		}
	})

	t.Run("krew finds each platform's plug-in", func(t *testing.T) {
		var manifest struct {
			Spec struct {
				Version   string
				Platforms []struct {
					URI, SHA256, Bin string
					Selector         struct{ MatchLabels map[string]string }
				}
			}
		}
		must(t, yaml.Unmarshal(readDist(t, "joiner.yaml"), &manifest))
		if manifest.Spec.Version != "v1.2.3" || len(manifest.Spec.Platforms) != len(allPlatforms) {
			t.Errorf("the manifest is %+v", manifest)
		}
		for _, p := range manifest.Spec.Platforms {
			name := path.Base(p.URI)
			if sum := fmt.Sprintf("%x", sha256.Sum256(readDist(t, name))); sum != p.SHA256 {
				t.Errorf("%s has the checksum %s, not %s", name, sum, p.SHA256)
			}
			want := fmt.Sprintf("%s 755 kubectl-joiner for %s/%s", p.Bin, p.Selector.MatchLabels["os"], p.Selector.MatchLabels["arch"])
			if got := fmt.Sprint(unpack(t, name)); !strings.Contains(got, want) {
				t.Errorf("%s holds %s, want %s", name, got, want)
			}
		}
	})

	t.Run("the chart runs the image", func(t *testing.T) {
		dir := t.TempDir()
		must(t, exec.Command("tar", "-xf", "dist/joiner_1.2.3_image.oci.tar", "-C", dir).Run())
		top, err := layout.ImageIndexFromPath(dir)
		must(t, err)
		named := lo.Must(top.IndexManifest()).Manifests[0]
		checkIndex(t, lo.Must(top.ImageIndex(named.Digest)))

		pods, err := helm(t.Context(), "template", "dist/joiner-1.2.3.tgz", "--show-only=templates/deployment.yaml",
			"--values", filepath.Join(checkout, "hack", "sandbox-values.yaml")).CombinedOutput()
		for _, want := range []string{fmt.Sprintf("image: %q", named.Annotations["io.containerd.image.name"]), fmt.Sprint("runAsUser: ", user)} {
			if err != nil || !strings.Contains(string(pods), want) {
				t.Errorf("helm template gave %v, and lacks %s:\n%s", err, want, pods)
			}
		}
	})

	t.Run("another checkout gives the same bytes", func(t *testing.T) {
		first := readDist(t, "checksums.txt")
		r := withStandIns(t)
		must(t, os.Chtimes(filepath.Join(chartDir, "values.yaml"), time.Time{}, time.Unix(2e9, 0)))
		must(t, r.writeDist(t.Context()))
		if second := readDist(t, "checksums.txt"); !bytes.Equal(first, second) {
			t.Errorf("first\n%sthen\n%s", first, second)
		}
	})

	t.Run("the next release replaces it", func(t *testing.T) {
		r.platforms = []string{"windows/amd64"}
		must(t, r.writeDist(t.Context()))
		want := []string{"checksums.txt", "joiner-1.2.3.tgz", "joiner.yaml", "kubectl-joiner_1.2.3_windows_amd64.zip"}
		if got := lo.Must(fs.Glob(os.DirFS(distDir), "*")); !slices.Equal(got, want) {
			t.Errorf("dist holds %v, want %v", got, want)
		}
	})
}

// checkIndex wants an image for each Linux platform, which runs that platform's controller without root and can verify TLS.
func checkIndex(t *testing.T, index v1.ImageIndex) {
	t.Helper()
	must(t, validate.Index(index))
	var platforms []string
	for _, descriptor := range lo.Must(index.IndexManifest()).Manifests {
		p := descriptor.Platform.String()
		platforms = append(platforms, p)
		image := lo.Must(index.Image(descriptor.Digest))
		config := lo.Must(image.ConfigFile())
		if config.Platform().String() != p || config.Config.User != "65532:65532" {
			t.Errorf("the image for %s is for %s, and runs as %q", p, config.Platform(), config.Config.User)
		}
		layer := lo.Must(lo.Must(image.Layers())[0].Compressed())
		files := lo.KeyBy(readTarGz(layer), func(f file) string { return "/" + f.name })
		must(t, layer.Close())
		if got := files[config.Config.Entrypoint[0]].String(); got != "joiner 755 joiner for "+p {
			t.Errorf("the image for %s starts %s", p, got)
		}
		if !x509.NewCertPool().AppendCertsFromPEM(files["/etc/ssl/certs/ca-certificates.crt"].data) {
			t.Errorf("the image for %s trusts no CA", p)
		}
	}
	if want := []string{"linux/amd64", "linux/arm64"}; !slices.Equal(platforms, want) {
		t.Errorf("there are images for %v, want %v", platforms, want)
	}
}
