package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"testing/fstest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
	"sigs.k8s.io/yaml"
)

// user is the chart's runAsUser and runAsGroup. The kubelet can check runAsNonRoot only against a number.
const user = 65532

// index has an image of the controller for each Linux platform. GoReleaser and ko
// cannot make it, because they need Docker or a registry that holds a base image.
func (r release) index(ctx context.Context) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, arch := range r.imageArchitectures() {
		image, err := r.image(ctx, arch)
		if err != nil {
			return nil, fmt.Errorf("making the image for linux/%s: %w", arch, err)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

func (r release) image(ctx context.Context, arch string) (v1.Image, error) {
	files, err := r.imageFiles(ctx, arch)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	if err := errors.Join(r.writeTar(zipper, files), zipper.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(static.NewLayer(compressed.Bytes(), types.OCILayer).Compressed, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: r.time}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      created,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       fmt.Sprintf("%d:%[1]d", user),
			Entrypoint: []string{"/joiner"},
			WorkingDir: "/",
			Labels: map[string]string{
				"org.opencontainers.image.title":       "Joiner",
				"org.opencontainers.image.description": "A Karpenter node autoscaler for GPU clusters",
				"org.opencontainers.image.source":      homepage,
				"org.opencontainers.image.licenses":    "Apache-2.0",
				"org.opencontainers.image.version":     r.version,
				"org.opencontainers.image.created":     r.time.Format(time.RFC3339),
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
}

// imageFiles returns the controller, its licence, and all that a static binary needs of an operating system.
// It compiles the controller itself, so that make image works without GoReleaser.
func (r release) imageFiles(ctx context.Context, arch string) (fstest.MapFS, error) {
	log.Printf("building the image for linux/%s", arch)
	// The binary stays in bin, so that the next run links it only if it has changed.
	binary := filepath.Join("bin", "linux_"+arch, "joiner")
	build := exec.CommandContext(ctx, "go", "build", "-ldflags", r.ldflags, "-o", binary, "./cmd/joiner")
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch)
	build.Stdout, build.Stderr = os.Stderr, os.Stderr
	if err := build.Run(); err != nil {
		return nil, err
	}
	controller, controllerErr := os.ReadFile(binary)
	licence, licenceErr := os.ReadFile("LICENSE")
	return fstest.MapFS{
		"joiner":     {Mode: 0o755, Data: controller},
		"LICENSE":    {Mode: 0o644, Data: licence},
		"etc/group":  {Mode: 0o644, Data: fmt.Appendf(nil, "nonroot:x:%d:\n", user)},
		"etc/passwd": {Mode: 0o644, Data: fmt.Appendf(nil, "nonroot:x:%d:%[1]d::/:/sbin/nologin\n", user)},
		"tmp":        {Mode: fs.ModeDir | fs.ModeSticky | 0o777},

		"etc/ssl/certs/ca-certificates.crt": {Mode: 0o644, Data: roots()},
	}, errors.Join(controllerErr, licenceErr)
}

// roots returns Mozilla's CA certificates, at the version in go.mod. Those of the building machine may include a proxy's.
func roots() []byte {
	var certificates []byte
	for root := range bundle.Roots() {
		// A root that is distrusted after some date is left out, because a PEM file cannot say so.
		if root.Constraint == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return certificates
}

// writeImage writes a tar of an OCI image layout, whose one image has the name that the chart runs by default.
func (r release) writeImage(ctx context.Context, output string) error {
	var values struct{ Image struct{ Repository string } }
	data, err := os.ReadFile(filepath.Join(chartDir, "values.yaml"))
	if err := cmp.Or(err, yaml.Unmarshal(data, &values)); err != nil {
		return fmt.Errorf("reading the chart's values: %w", err)
	}
	index, err := r.index(ctx)
	if err != nil {
		return err
	}
	name, dir := values.Image.Repository+":"+r.version, filepath.Join(workDir, "image")
	named := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{
		"io.containerd.image.name":          name,
		"org.opencontainers.image.ref.name": name,
	}}})
	if _, err := layout.Write(dir, named); err != nil {
		return fmt.Errorf("writing the image: %w", err)
	}
	files, tree := fstest.MapFS{}, os.DirFS(dir)
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, err = fs.ReadFile(tree, name)
			files[name] = &fstest.MapFile{Mode: 0o644, Data: data}
		}
		return err
	})
	var archive bytes.Buffer
	if err := cmp.Or(err, r.writeTar(&archive, files)); err != nil {
		return fmt.Errorf("packing the image: %w", err)
	}
	return os.WriteFile(output, archive.Bytes(), 0o644)
}

// writeTar packs files from memory, where they have no owner and no time that could differ between machines.
func (r release) writeTar(w io.Writer, files fstest.MapFS) error {
	// The folders that a MapFS implies would be read-only.
	for _, name := range slices.Collect(maps.Keys(files)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			files[dir] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
		}
	}
	for _, file := range files {
		file.ModTime = r.time
	}
	archive := tar.NewWriter(w)
	return errors.Join(archive.AddFS(files), archive.Close())
}
