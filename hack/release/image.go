package main

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is the chart's runAsUser and runAsGroup. The kubelet can check runAsNonRoot only against a number.
const user = 65532

func (r release) imagePlatforms() []platform {
	return slices.DeleteFunc(slices.Clone(r.platforms), func(p platform) bool { return p.os != "linux" })
}

// index has an image of the compiled controller for each Linux platform.
func (r release) index() (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, p := range r.imagePlatforms() {
		image, err := r.image(p)
		if err != nil {
			return nil, fmt.Errorf("making the image for %s: %w", p, err)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: p.os, Architecture: p.arch}}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

func (r release) image(p platform) (v1.Image, error) {
	files, err := p.payload(controller)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	if err := writeTarGz(&compressed, append(files, baseFiles()...), r.time); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(static.NewLayer(compressed.Bytes(), types.OCILayer).Compressed, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: r.time}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS:           p.os,
		Architecture: p.arch,
		Created:      created,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       fmt.Sprintf("%d:%[1]d", user),
			Entrypoint: []string{"/" + controller},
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

// baseFiles are all that a static binary needs of an operating system.
func baseFiles() []file {
	return []file{
		{"etc/", 0o755, nil},
		{"etc/group", 0o644, fmt.Appendf(nil, "nonroot:x:%d:\n", user)},
		{"etc/passwd", 0o644, fmt.Appendf(nil, "nonroot:x:%d:%[1]d::/:/sbin/nologin\n", user)},
		{"etc/ssl/", 0o755, nil},
		{"etc/ssl/certs/", 0o755, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0o644, roots()},
		{"tmp/", 0o1777, nil},
	}
}

// roots are Mozilla's, at the version in go.mod. The building machine's own may include a proxy's.
func roots() []byte {
	var certificates []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is distrusted after some date.
		if root.Constraint == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return certificates
}

// imageLayout returns the files of an OCI image layout, whose one image has the name that the chart asks for.
func (r release) imageLayout() ([]file, error) {
	name, err := r.chartImage()
	if err != nil {
		return nil, err
	}
	index, err := r.index()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "joiner-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	named := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{
		"io.containerd.image.name":          name,
		"org.opencontainers.image.ref.name": name,
	}}})
	if _, err := layout.Write(dir, named); err != nil {
		return nil, fmt.Errorf("writing the image: %w", err)
	}
	return readTree(os.DirFS(dir))
}

func readTree(tree fs.FS) ([]file, error) {
	var files []file
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		files = append(files, file{name, 0o644, data})
		return err
	})
	return files, err
}
