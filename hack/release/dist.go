package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

//go:embed goreleaser.yaml
var goreleaserConfig string

// writeDist replaces dist with the release. It writes the checksums last, so a release that has them is complete.
func (r release) writeDist(ctx context.Context) error {
	if err := errors.Join(os.RemoveAll(workDir), os.RemoveAll(distDir), os.Mkdir(distDir, 0o755)); err != nil {
		return err
	}
	if err := r.runGoReleaser(ctx); err != nil {
		return fmt.Errorf("running GoReleaser: %w", err)
	}
	// GoReleaser's folder also holds the bare binaries and its own records.
	for _, pattern := range []string{"*.tar.gz", "*.zip", "*.tgz", "krew/*.yaml"} {
		files, _ := filepath.Glob(filepath.Join(workDir, "packed", pattern)) // Only a malformed pattern fails.
		for _, file := range files {
			if err := os.Rename(file, filepath.Join(distDir, filepath.Base(file))); err != nil {
				return err
			}
		}
	}
	if len(r.imageArchitectures()) > 0 {
		if err := r.writeImage(ctx, filepath.Join(distDir, "joiner_"+r.version+"_image.oci.tar")); err != nil {
			return err
		}
	}
	return writeChecksums()
}

func (r release) runGoReleaser(ctx context.Context) error {
	var targets, unixTargets []string
	for _, platform := range r.platforms {
		target := strings.Replace(platform, "/", "_", 1)
		if targets = append(targets, target); !strings.HasPrefix(target, "windows") {
			unixTargets = append(unixTargets, target)
		}
	}
	variables := map[string]string{
		"VERSION": r.version, "LDFLAGS": r.ldflags, "HOMEPAGE": homepage, "WORK": workDir,
		"TIME": r.time.Format(time.RFC3339), "SECONDS": fmt.Sprint(r.time.Unix()),
		"TARGETS": strings.Join(targets, ","), "UNIX_TARGETS": strings.Join(unixTargets, ","), "HELM": cmp.Or(os.Getenv("HELM"), "helm"),
	}
	// A snapshot needs no tag and publishes nothing. Parallel builds would reach an archive in any order, and Go uses every core anyway.
	cmd := exec.CommandContext(ctx, cmp.Or(os.Getenv("GORELEASER"), "goreleaser"), "release", "--snapshot", "--parallelism=1", "--timeout=4h", "--config=-")
	cmd.Stdin = strings.NewReader(os.Expand(goreleaserConfig, func(name string) string { return variables[name] }))
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	return cmd.Run()
}

// writeChecksums lists the files of dist in the format of sha256sum.
func writeChecksums() error {
	files, err := os.ReadDir(distDir)
	if err != nil {
		return err
	}
	var list []byte
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(distDir, file.Name()))
		if err != nil {
			return err
		}
		list = fmt.Appendf(list, "%x  %s\n", sha256.Sum256(data), file.Name())
	}
	return os.WriteFile(filepath.Join(distDir, "checksums.txt"), list, 0o644)
}
