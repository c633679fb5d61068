package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// checksums holds the SHA-256 of each file in dist, by name.
type checksums map[string]string

func (c checksums) write(name string, data []byte) error {
	log.Println("writing", filepath.Join(distDir, name))
	c[name] = fmt.Sprintf("%x", sha256.Sum256(data))
	return os.WriteFile(filepath.Join(distDir, name), data, 0o644)
}

func (c checksums) pack(name string, format func(io.Writer, []file, time.Time) error, files []file, at time.Time) error {
	var archive bytes.Buffer
	if err := format(&archive, files, at); err != nil {
		return fmt.Errorf("packing %s: %w", name, err)
	}
	return c.write(name, archive.Bytes())
}

// list is in the format of sha256sum.
func (c checksums) list() []byte {
	var lines []byte
	for _, name := range slices.Sorted(maps.Keys(c)) {
		lines = fmt.Appendf(lines, "%s  %s\n", c[name], name)
	}
	return lines
}

// writeDist replaces dist with the release of the compiled commands. The checksums come last, so a release that has them is whole.
func (r release) writeDist(ctx context.Context) error {
	chart, err := r.chart(ctx)
	if err != nil {
		return err
	}
	if err := os.RemoveAll(distDir); err != nil {
		return err
	}
	if err := os.Mkdir(distDir, 0o755); err != nil {
		return err
	}
	sums := checksums{}
	if err := sums.pack("joiner-"+r.version+".tgz", writeTarGz, chart, r.time); err != nil {
		return err
	}
	for _, p := range r.platforms {
		// The plug-in also comes alone, so that krew need not download the rest.
		if err := r.writeArchive(sums, p, plugin, plugin); err != nil {
			return err
		}
		if commands := p.commands(); slices.Contains(commands, controller) {
			if err := r.writeArchive(sums, p, controller, commands...); err != nil {
				return err
			}
		}
	}
	if len(r.imagePlatforms()) > 0 {
		image, err := r.imageLayout()
		if err != nil {
			return err
		}
		if err := sums.pack("joiner_"+r.version+"_image.oci.tar", writeTar, image, r.time); err != nil {
			return err
		}
	}
	manifest, err := r.krewManifest(sums)
	if err != nil {
		return err
	}
	if err := sums.write("joiner.yaml", manifest); err != nil {
		return err
	}
	return sums.write("checksums.txt", sums.list())
}

func (r release) writeArchive(sums checksums, p platform, product string, commands ...string) error {
	files, err := p.payload(commands...)
	if err != nil {
		return err
	}
	format := writeTarGz
	if p.os == "windows" {
		format = writeZip
	}
	return sums.pack(r.archiveName(product, p), format, files, r.time)
}

func (r release) archiveName(product string, p platform) string {
	extension := "tar.gz"
	if p.os == "windows" {
		extension = "zip"
	}
	return fmt.Sprintf("%s_%s_%s_%s.%s", product, r.version, p.os, p.arch, extension)
}
